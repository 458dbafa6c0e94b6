"""Reading and writing safetensors files, and replacing a file so that no failure leaves half of one."""

import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import lightgrad
from lightgrad.errors import ArgumentError, DTypeError, FileFormatError
from lightgrad.tensor import Tensor

PathLike: TypeAlias = str | os.PathLike[str]

_SCRATCH = ".lightgrad-*.tmp"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary file to write, then flushes it and renames it to `path`."""
    target = Path(os.path.realpath(path))  # a symbolic link stays, and its target changes
    if target.exists() and not target.is_file():
        raise ArgumentError(f"cannot save to {os.fspath(path)}: it exists and is not a regular file")
    # A folder, because safetensors makes a temporary file of its own beside the one that it writes.
    scratch = target.with_name(_SCRATCH.replace("*", os.urandom(8).hex()))
    try:
        scratch.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    temporary = scratch / "new"
    try:
        temporary.touch()
        # Noted now, because safetensors puts a file of mode 0600 in the temporary one's place.
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        yield temporary
        _flush(temporary)
        temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, os.fspath(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _flush(target.parent)


def remove_leftovers(folder: Path) -> None:
    """Removes what `replacing` left when its process was killed. Nobody may be writing in the folder."""
    for scratch in folder.glob(_SCRATCH):
        shutil.rmtree(scratch, ignore_errors=True)


def parse_json_object(path: PathLike, data: bytes) -> dict[str, Any]:
    """The object in a JSON file's bytes, which may have a byte-order mark."""
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{os.fspath(path)} is not valid JSON: {error}") from error
    if not isinstance(parsed, dict):
        raise FileFormatError(f"{os.fspath(path)} must hold a JSON object, not a {type(parsed).__name__}")
    return parsed


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # safetensors reads each array's memory in order, whatever its strides.
    arrays = {
        name: np.asarray(tensor.detach().to("cpu").numpy(), order="C") for name, tensor in tensors.items()
    }
    with replacing(path) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {os.fspath(path)}: {error}") from error


class TensorReader:
    """An open safetensors file. Each tensor is read on request into memory of its own."""

    def __init__(self, path: PathLike, handle: Any) -> None:
        self.path = os.fspath(path)
        self.names: list[str] = handle.keys()
        self.metadata: dict[str, str] = handle.metadata() or {}
        self._handle = handle

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._handle.get_slice(name).get_shape())

    def dtype_name(self, name: str) -> str:
        """As safetensors spells it, such as "BF16"."""
        return str(self._handle.get_slice(name).get_dtype())

    def read(self, name: str) -> Tensor:
        from safetensors import SafetensorError

        try:
            return lightgrad.from_numpy(self._handle.get_tensor(name))
        except SafetensorError as error:
            raise FileFormatError(f"{self.path} is damaged: {error}") from error
        except (DTypeError, TypeError, AttributeError) as error:  # the last two: NumPy lacks the type too
            raise FileFormatError(
                f"{self.path}: tensor {name!r} has the unsupported dtype {self.dtype_name(name)}"
            ) from error


@contextmanager
def read_tensors(path: PathLike) -> Iterator[TensorReader]:
    import ml_dtypes  # noqa: F401 (teaches NumPy, and so safetensors, about bfloat16)
    from safetensors import SafetensorError, safe_open

    # Opened here too, for Python's own errors about a missing file, a folder or a lack of permission.
    with Path(path).open("rb") as file:
        is_pickle = file.read(4) == b"PK\x03\x04"
    try:
        with safe_open(os.fspath(path), "np", backend="pread") as handle:
            yield TensorReader(path, handle)
    except SafetensorError as error:
        cause = "it is a zip archive, such as torch.save writes" if is_pickle else error
        raise FileFormatError(
            f"{os.fspath(path)} is damaged or is not a safetensors file: {cause}"
        ) from error
