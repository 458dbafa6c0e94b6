"""Training text, from files as people save them to UTF-8 with one newline convention."""

import codecs
from collections.abc import Sequence
from pathlib import Path

from lightgrad.cli._terminal import CommandError

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}


def python_manual() -> bytes:
    """The English text behind Python's help()."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise CommandError(
            "this Python lacks pydoc_data.topics, the default text: name a text file"
        ) from None
    return "\n".join(topics.values()).encode()


def read_texts(paths: Sequence[Path], encoding: str | None) -> bytes:
    """The files' text, end to end. A byte-order mark outranks `encoding`, and the default is UTF-8."""
    return b"".join(_read_text(path, encoding).encode(errors="replace") for path in paths)


def _read_text(path: Path, encoding: str | None) -> str:
    text = _decode(path, path.read_bytes(), encoding)
    if "\0" in text:
        raise CommandError(
            f"{path} holds NUL bytes, so it is not plain text; if it is UTF-16 without a byte-order mark, "
            "pass --encoding utf-16-le or --encoding utf-16-be"
        )
    # Files that were joined have byte-order marks in the middle too.
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise CommandError(f"{path} is empty: it holds no text to train on")
    return text if text.endswith("\n") else text + "\n"


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    encoding = marked or encoding or "UTF-8"
    try:
        return data.decode(encoding)
    except LookupError:
        raise CommandError(f"--encoding: {encoding!r} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        advice = "name its encoding with --encoding, such as cp1252 or utf-16-le"
        raise CommandError(
            f"{path} is not valid {encoding}: line {line} has the byte 0x{data[error.start]:02x}; "
            + ("the file is damaged or cut short" if marked else advice)
        ) from None
