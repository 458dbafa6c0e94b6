"""Text from files as people save them. No file is ever held whole."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import puremagic
from charset_normalizer.utils import identify_sig_or_bom

from lightgrad.errors import LightgradError

_BLOCK_LENGTH = 1 << 20  # characters
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")  # "surrogateescape" turns an undecodable byte into a surrogate


class TextError(LightgradError):
    """A file cannot be trained on. The message says why, and what the user can do."""


def python_manual() -> str:
    """The English text behind Python's help()."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise TextError("this Python lacks pydoc_data.topics, the default text: name a text file") from None
    return "\n".join(topics.values())


def check_files(paths: Sequence[Path]) -> None:
    for path in paths:
        path.stat()
        if path.is_dir():
            raise TextError(f"{path} is a folder: name the text files in it, such as {path / '*.txt'}")


def check_encoding(paths: Sequence[Path], encoding: str) -> None:
    """Refuses an --encoding that would garble one of the files, as cp1252 does to UTF-8 without an error."""
    if _codec(encoding) in ("utf-8", "utf-8-sig"):
        return
    for path in paths:
        if path.is_file() and _is_unmarked_utf_8(path):  # a pipe can be read only once
            raise TextError(
                f"{path} is UTF-8, which --encoding {encoding} would garble: "
                "convert the other files to UTF-8, and leave the option out"
            )


def _is_unmarked_utf_8(path: Path) -> bool:
    """False for plain ASCII too."""
    with _opened(path) as file:
        if identify_sig_or_bom(file.peek(4))[0]:
            return False
    try:
        return sum(not block.isascii() for block in read_text(path, None)) > 0
    except TextError:
        return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Unpacked, if it is gzipped."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise TextError(f"{path} is a gzip file that is damaged or cut short: {error}") from None


def read_text(path: Path, encoding: str | None) -> Iterator[str]:
    """A file's text in blocks, with one newline convention and a newline at its end.

    A byte-order mark outranks `encoding`, and the default is UTF-8.
    """
    is_blank, last, line = True, "", 1
    with _opened(path) as raw:
        start = raw.peek(io.DEFAULT_BUFFER_SIZE)
        marked = None if start.startswith(b"+/v") else identify_sig_or_bom(start)[0]  # UTF-7's is plain text
        codec = _codec(marked or encoding or "utf-8")
        file = io.TextIOWrapper(raw, codec, "surrogateescape")
        try:
            while block := file.read(_BLOCK_LENGTH):
                if ("\0" in block or not block.isascii()) and (found := _NOT_TEXT.search(block)):
                    line += block.count("\n", 0, found.start())
                    raise UnicodeError(f"line {line} has the byte 0x{ord(found[0]) & 0xFF:02x}")
                line += block.count("\n")
                # Files that were joined have byte-order marks in the middle too.
                if block := block.replace("\ufeff", ""):
                    is_blank, last = is_blank and block.isspace(), block[-1]
                    yield block
        except UnicodeError as error:
            fault = f"{path} is not valid {codec.upper()}: {error}"
            if marked:
                raise TextError(f"{fault}; the file is damaged or cut short") from None
            raise TextError(_diagnosis(path, start, fault)) from None
    if is_blank:
        raise TextError(f"{path} is empty: it holds no text to train on")
    if last != "\n":
        yield "\n"


def _diagnosis(path: Path, start: bytes, fault: str) -> str:
    """Why a file that begins with `start` is no text, and what to do."""
    # Some signatures are two letters, which a text may begin with. So only binary data is looked up.
    if b"\0" in start or start.startswith(b"%PDF"):
        with contextlib.suppress(puremagic.PureError):
            for kind in puremagic.magic_string(start, path):
                if kind.byte_match and kind.extension != ".txt":
                    return (
                        f"{path} is not plain text, but {kind.extension} data ({kind.name}): "
                        "unpack it, or save its text as UTF-8"
                    )
        return f"{fault}; if it is UTF-16 without a byte-order mark, convert it to UTF-8"
    return f"{fault}; convert this file to UTF-8"


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)  # also refuses codecs such as hex, which are not for text
    except (LookupError, ValueError):
        raise TextError(f"--encoding: {encoding!r} is not a known text encoding") from None
    return codecs.lookup(encoding).name
