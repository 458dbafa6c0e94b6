"""Training text, from files as people save them to tokens. No file is ever held whole."""

import array
import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lightgrad.cli._terminal import CommandError, progress_bar
from lightgrad.models._tokenizer import BYTE_VALUES, Tokenizer
from lightgrad.ops.arrays import Array

_BLOCK_BYTES = 1 << 20

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    codecs.BOM_UTF8: "UTF-8",
}


def read_tokens(paths: Sequence[Path], encoding: str | None, tokenizer: Tokenizer, vocab_size: int) -> Array:
    """The tokens of the files, end to end, or without any of Python's manual, in the narrowest dtype."""
    texts: list[Iterable[str]] = [read_text(path, encoding) for path in paths] or [[_python_manual()]]
    dtype = np.min_scalar_type(max(vocab_size, BYTE_VALUES) - 1)
    tokens = array.array(dtype.char)  # grows in place, where joining pieces would need a second copy
    with progress_bar(desc="reading", unit=" tokens", unit_scale=True, delay=2, leave=False) as bar:
        for text in texts:
            for piece in tokenizer._encode_long(text):
                ids = np.asarray(piece)
                check_known(ids.max(initial=0), vocab_size)
                tokens.frombytes(ids.astype(dtype).tobytes())
                bar.update(len(ids))
    return np.frombuffer(tokens, dtype)


def check_known(token: int, vocab_size: int) -> None:
    if token >= vocab_size:
        raise CommandError(
            f"the tokenizer gives token {token:.0f}, but the model has only {vocab_size} tokens"
        )


def _python_manual() -> str:
    """The English text behind Python's help()."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise CommandError(
            "this Python lacks pydoc_data.topics, the default text: name a text file"
        ) from None
    return "\n".join(topics.values())


def read_text(path: Path, encoding: str | None) -> Iterator[str]:
    """A file's text in blocks, with one newline convention and a newline at its end."""
    is_blank, last = True, ""
    for block in _decode(path, encoding):
        if "\0" in block:
            raise CommandError(
                f"{path} holds NUL bytes, so it is not plain text; if it is UTF-16 without a byte-order "
                "mark, pass --encoding utf-16-le or --encoding utf-16-be"
            )
        # Files that were joined have byte-order marks in the middle too.
        if block := block.replace("\ufeff", ""):
            is_blank, last = is_blank and block.isspace(), block[-1]
            yield block
    if is_blank:
        raise CommandError(f"{path} is empty: it holds no text to train on")
    if last != "\n":
        yield "\n"


def _decode(path: Path, encoding: str | None) -> Iterator[str]:
    """A byte-order mark outranks `encoding`, and the default is UTF-8."""
    with path.open("rb") as file:
        data = file.read(_BLOCK_BYTES)
        marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
        encoding = marked or encoding or "UTF-8"
        decoder = io.IncrementalNewlineDecoder(_decoder_for(encoding), translate=True)
        line = 1
        try:
            while data:
                block = decoder.decode(data)
                block.encode()  # a few codecs let half of a surrogate pair through
                line += block.count("\n")
                yield block
                data = file.read(_BLOCK_BYTES)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            cause = str(error)
            if isinstance(error, UnicodeDecodeError):
                before = error.object[: error.start].decode(encoding, "replace")
                line += before.replace("\r\n", "\n").replace("\r", "\n").count("\n")
                cause = f"line {line} has the byte 0x{error.object[error.start]:02x}"
            advice = "name its encoding with --encoding, such as cp1252 or utf-16-le"
            raise CommandError(
                f"{path} is not valid {encoding}: {cause}; "
                + ("the file is damaged or cut short" if marked else advice)
            ) from None


def _decoder_for(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # also refuses codecs such as hex, which are not for text
    except (LookupError, ValueError):
        raise CommandError(f"--encoding: {encoding!r} is not a known text encoding") from None
    return codecs.getincrementaldecoder(encoding)()
