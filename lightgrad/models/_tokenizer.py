"""Between text and token ids."""

from __future__ import annotations

import errno
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lightgrad._extras import require
from lightgrad._files.settings import parse_json_object, read_whole
from lightgrad.errors import ArgumentError, FileFormatError

BYTE_VALUES = 256
TOKENIZER_FILE = "tokenizer.json"
TOKENIZER_FILES = (
    TOKENIZER_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
)
_LARGEST_FILE_MIB = 64

# `tokenizers` needs over 100 bytes of memory for each character, so a long text goes in pieces.
_PIECE_LENGTH = 1 << 14
_PIECES_AT_ONCE = 16
_LEAD_IN_LENGTH = 32
# Places that no token spans: before the space after a word, and after a line break between two words.
_TOKEN_BOUNDARY = re.compile(r"(?<=\S)(?= )|(?<=\S\n)(?=\S)")


class Tokenizer:
    """A model's tokenizer, run by the `tokenizers` library. It keeps its files, to be saved with the model.

    >>> ids = model.tokenizer.encode("Gravity is")  # doctest: +SKIP
    >>> model.tokenizer.decode(model.generate(lightgrad.tensor([ids]))[0].tolist())  # doctest: +SKIP
    """

    def __init__(self, files: dict[str, bytes], path: Path) -> None:
        self._files = files
        self._path = path

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with the special tokens that the tokenizer puts round one."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"encode: the text is not valid Unicode at character {error.start}") from None
        ids: list[int] = self._backend.encode(text).ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids, special tokens included. Bytes that are no character become U+FFFD."""
        text: str = self._backend.decode(list(ids), skip_special_tokens=False)
        return text

    @cached_property
    def _backend(self) -> Any:
        if TOKENIZER_FILE not in self._files:
            raise FileNotFoundError(
                errno.ENOENT, "only tokenizers in this file are supported", str(self._path)
            )
        tokenizers = require("tokenizers", "hub", f"reading {self._path}")
        if not hasattr(tokenizers.Tokenizer, "encode_batch_fast"):  # version 1 has another interface
            raise ImportError(f"reading {self._path} needs: pip install 'tokenizers>=0.20,<1'")
        settings = parse_json_object(self._path, self._files[TOKENIZER_FILE])
        try:
            backend = tokenizers.Tokenizer.from_str(json.dumps(settings))
        except Exception as error:  # the only class that the library raises
            raise FileFormatError(f"{self._path} is not a tokenizer: {error}") from error
        backend.no_truncation()
        backend.no_padding()
        return backend

    def _encode_long(self, blocks: Iterable[str]) -> Iterator[Sequence[int]]:
        """The ids of a text that arrives in blocks of any length, after the start token if there is one."""
        sample = self._backend.encode("a")
        yield sample.ids[: len(list(itertools.takewhile(bool, sample.special_tokens_mask)))]

        # Some tokenizers treat the start of a text specially. So each piece is encoded behind the end of the
        # one before it, whose ids are then dropped.
        pieces = _pieces(blocks)
        previous = ""
        while batch := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
            lead_ins = [piece[-_LEAD_IN_LENGTH:] for piece in [previous, *batch[:-1]]]
            joined = self._encode_each([lead + piece for lead, piece in zip(lead_ins, batch, strict=True)])
            for piece, ids, lead_ids in zip(batch, joined, self._encode_each(lead_ins), strict=True):
                cut_between_tokens = ids[: len(lead_ids)] == lead_ids
                yield ids[len(lead_ids) :] if cut_between_tokens else self._encode_each([piece])[0]
            previous = batch[-1]

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _decode_stream(self, prompt: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """The text that each id adds to the prompt. A character that spans ids waits for the last of them."""
        shown = list(prompt)  # a token's text can depend on what precedes it
        waiting: list[int] = []

        def addition() -> str:
            return self.decode(shown + waiting)[len(self.decode(shown)) :]

        for token in ids:
            waiting.append(token)
            if (text := addition()) and not text.endswith("\ufffd"):
                yield text
                shown, waiting = waiting, []
        yield addition()


class ByteTokenizer(Tokenizer):
    """Each byte of UTF-8 is a token. It needs no library, and its files describe it to those that do."""

    def __init__(self) -> None:
        super().__init__(_byte_tokenizer_files(), Path(TOKENIZER_FILE))

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="surrogateescape"))

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def _encode_long(self, blocks: Iterable[str]) -> Iterator[Sequence[int]]:
        return (memoryview(block.encode()) for block in blocks)


def read_tokenizer(folder: Path) -> Tokenizer | None:
    paths = [folder / name for name in TOKENIZER_FILES]
    files = {path.name: read_whole(path, _LARGEST_FILE_MIB) for path in paths if path.is_file()}
    if files == _byte_tokenizer_files():
        return ByteTokenizer()
    return Tokenizer(files, folder / TOKENIZER_FILE) if files else None


def _pieces(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut at the first boundary after each piece's length, or at twice that length."""
    text = ""
    for block in blocks:
        text += block
        start = 0
        while (limit := start + 2 * _PIECE_LENGTH) <= len(text):
            boundary = _TOKEN_BOUNDARY.search(text, start + _PIECE_LENGTH, limit)
            end = boundary.start() if boundary else limit
            yield text[start:end]
            start = end
        text = text[start:]
    yield text


def _byte_tokenizer_files() -> dict[str, bytes]:
    # `tokenizers` spells each byte as a visible character: itself, or else the next free one from U+0100.
    stand_ins = map(chr, itertools.count(BYTE_VALUES))
    symbols = [
        symbol if symbol.isprintable() and symbol != " " else next(stand_ins)
        for symbol in map(chr, range(BYTE_VALUES))
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {symbol: byte for byte, symbol in enumerate(symbols)},
            "merges": [],
        },
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    return {
        TOKENIZER_FILE: json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
    }
