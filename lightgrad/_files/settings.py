"""Reading the files that are parsed whole, such as a config.json."""

import json
import os
from pathlib import Path
from typing import Any

from lightgrad._files import PathLike
from lightgrad.errors import FileFormatError

_LARGEST_JSON_MIB = 4  # parsed, JSON can take 25 times its size


def read_whole(path: Path, largest_mib: int) -> bytes:
    if not path.is_file():  # reading a pipe or a device may never end
        raise FileFormatError(f"{path} is not a regular file")
    if (size := path.stat().st_size) > largest_mib << 20:
        raise FileFormatError(
            f"{path} is too large: it has {size:,} bytes, and the limit is {largest_mib} MiB"
        )
    return path.read_bytes()


def read_json_object(path: Path) -> dict[str, Any]:
    return parse_json_object(path, read_whole(path, _LARGEST_JSON_MIB))


def parse_json_object(path: PathLike, data: bytes) -> dict[str, Any]:
    """The object in a JSON file's bytes, which may have a byte-order mark."""
    try:
        parsed = json.loads(data)
    except RecursionError:
        raise FileFormatError(f"{os.fspath(path)} is nested too deeply") from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        cause = f"{error}, at {found!r}" if error.doc[error.pos :].strip() else "it is empty or cut short"
        raise FileFormatError(f"{os.fspath(path)} is not valid JSON: {cause}") from error
    except ValueError as error:  # an encoding, or an integer of thousands of digits
        raise FileFormatError(f"{os.fspath(path)} is not valid JSON: {error}") from error
    if not isinstance(parsed, dict):
        raise FileFormatError(f"{os.fspath(path)} must hold a JSON object, not a {type(parsed).__name__}")
    return parsed
