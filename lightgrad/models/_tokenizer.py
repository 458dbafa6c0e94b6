"""Between text and token ids."""

from __future__ import annotations

import codecs
import errno
import itertools
import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from lightgrad._extras import require
from lightgrad._files.settings import parse_json_object, read_whole
from lightgrad.errors import ArgumentError, FileFormatError
from lightgrad.models import _tokenizer_settings

BYTE_VALUES = 256
TOKENIZER_FILE = "tokenizer.json"
_SETTINGS_FILE = "tokenizer_config.json"
_SPECIAL_FILE = "special_tokens_map.json"
_ADDED_FILE = "added_tokens.json"
_TEMPLATE_FILE = "chat_template.jinja"
# transformers puts a tokenizer together from all of these. It reads the rest only without a tokenizer.json.
COMBINED_FILES = (TOKENIZER_FILE, _SETTINGS_FILE, _SPECIAL_FILE, _ADDED_FILE, _TEMPLATE_FILE)
TOKENIZER_FILES = (*COMBINED_FILES, "vocab.json", "merges.txt", "tokenizer.model")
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

    _uses_settings = True
    _uses_class = True

    def __init__(self, files: dict[str, bytes], path: Path) -> None:
        self._files = files
        self._path = path

    def ignore_settings(self) -> None:
        """Makes tokenizer.json alone decide the ids. It must be called before the first use."""
        self._uses_settings = False

    @staticmethod
    def check_known(token: int, vocab_size: int) -> None:
        if token >= vocab_size:
            raise ArgumentError(
                f"the tokenizer gives token {token:.0f}, but the model has only {vocab_size} tokens"
            )

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with the special tokens that the tokenizer puts round one."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"encode: the text is not valid Unicode at character {error.start}") from None
        ids: list[int] = self._backend.encode(text).ids
        return ids if self._template_start else self.start + ids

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
            raise ImportError(f"reading {self._path} needs: pip install 'tokenizers>=0.22,<1'")
        description = parse_json_object(self._path, self._files[TOKENIZER_FILE])
        settings, numbered = self._settings, self._beside(_ADDED_FILE)
        with _blaming(f"{self._path} is not a tokenizer"):
            description = _tokenizer_settings.with_class_pipeline(description, settings)
            backend = tokenizers.Tokenizer.from_str(json.dumps(description))
        with _blaming(f"{self._path.with_name(_SETTINGS_FILE)}, or a list of tokens beside it, is damaged"):
            added = _tokenizer_settings.added_tokens(description, settings, numbered)
            backend.add_tokens([tokenizers.AddedToken(**token) for token in added])
            backend.encode_special_tokens = bool(settings.get("split_special_tokens"))
        backend.no_truncation()
        backend.no_padding()
        return backend

    def _beside(self, name: str) -> dict[str, Any]:
        is_used = self._uses_settings and name in self._files
        return parse_json_object(self._path.with_name(name), self._files[name]) if is_used else {}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        settings = self._beside(_SETTINGS_FILE) | ({} if self._uses_class else {"tokenizer_class": None})
        return settings if "added_tokens_decoder" in settings else settings | self._beside(_SPECIAL_FILE)

    @cached_property
    def named_tokens(self) -> dict[str, str]:
        """The texts of "bos_token", "eos_token" and the like."""
        return _tokenizer_settings.named_tokens(self._settings)

    @cached_property
    def chat_templates(self) -> dict[str, str]:
        """Their Jinja sources by name. A model's only one is called "default"."""
        stored = self._settings.get("chat_template") or {}
        with _blaming(f"the chat template in {self._path.parent} is damaged"):
            if _TEMPLATE_FILE in self._files:
                stored = self._files[_TEMPLATE_FILE].decode("utf-8-sig")
            if isinstance(stored, list):
                stored = {entry["name"]: entry["template"] for entry in stored}
            named = {"default": stored} if isinstance(stored, str) else stored
            return {name: source for name, source in named.items() if source.strip()}

    @cached_property
    def _template_start(self) -> list[int]:
        """The ids that tokenizer.json puts before every text."""
        sample = self._backend.encode("a")
        return list(sample.ids[: len(list(itertools.takewhile(bool, sample.special_tokens_mask)))])

    @cached_property
    def start(self) -> list[int]:
        """The ids that every text begins with."""
        if self._template_start or not (token := _tokenizer_settings.start_token(self._settings)):
            return self._template_start
        return [self._backend.token_to_id(token)]

    def encode_long(self, blocks: Iterable[str]) -> Iterator[Sequence[int]]:
        """The ids of a text that arrives in blocks of any length, after the start token if there is one."""
        yield self.start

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

    def decode_stream(self, prompt: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """The text that each id adds to the prompt. A character that spans ids waits for the last of them."""
        from tokenizers.decoders import DecodeStream

        context = list(prompt)  # a token's text can depend on what precedes it
        # The stream would take a final U+FFFD for an unfinished character, and repeat it.
        while self.decode(context).endswith("\ufffd"):
            context.pop()
        stream = DecodeStream(context, skip_special_tokens=False)
        waiting: list[int] = []
        for token in self._without_stray_bytes(ids):
            waiting.append(token)
            if (text := stream.step(self._backend, token)) is not None:
                yield text
                waiting = []
        yield self.decode(waiting)

    def _without_stray_bytes(self, ids: Iterable[int]) -> Iterator[int]:
        """Spells U+FFFD for byte tokens that are no UTF-8. `tokenizers` would spoil their whole run."""
        tokens = [self._backend.token_to_id(f"<0x{byte:02X}>") for byte in range(BYTE_VALUES)]
        values = {} if None in tokens else {token: bytes([byte]) for byte, token in enumerate(tokens)}
        for are_bytes, run in itertools.groupby(ids, values.__contains__):
            if are_bytes:
                texts = codecs.iterdecode(map(values.__getitem__, run), "utf-8", "replace")
                run = (tokens[byte] for text in texts for byte in text.encode())
            yield from run


class ByteTokenizer(Tokenizer):
    """Each byte of UTF-8 is a token. It needs no library, and its files describe it to those that do."""

    vocab_size = BYTE_VALUES

    def __init__(self) -> None:
        super().__init__(_byte_tokenizer_files(), Path(TOKENIZER_FILE))

    @cached_property
    def start(self) -> list[int]:
        return []

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="surrogateescape"))

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def encode_long(self, blocks: Iterable[str]) -> Iterator[Sequence[int]]:
        return (array("B", block.encode()) for block in blocks)

    def decode_stream(self, prompt: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        return codecs.iterdecode((bytes([token]) for token in ids), "utf-8", "replace")


@contextmanager
def _blaming(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the only class that the library raises
        raise FileFormatError(f"{fault}: {error}") from error


def read_tokenizer(folder: Path, model_type: str = "llama") -> Tokenizer | None:
    paths = [folder / name for name in TOKENIZER_FILES]
    files = {path.name: read_whole(path, _LARGEST_FILE_MIB) for path in paths if path.is_file()}
    if {name: files[name] for name in COMBINED_FILES if name in files} == _byte_tokenizer_files():
        return ByteTokenizer()
    if files and (named := _class_in_config(folder)):  # moved among its own settings, so that a save keeps it
        settings = parse_json_object(folder / _SETTINGS_FILE, files.get(_SETTINGS_FILE, b"{}"))
        if not settings.get("tokenizer_class"):
            files[_SETTINGS_FILE] = json.dumps(settings | {"tokenizer_class": named}).encode()
    tokenizer = Tokenizer(files, folder / TOKENIZER_FILE)
    # These often name Llama's class, which transformers then does not use.
    tokenizer._uses_class = model_type not in ("mistral", "qwen2")
    return tokenizer if files else None


def _class_in_config(folder: Path) -> object:
    path = folder / "config.json"
    return path.is_file() and parse_json_object(path, read_whole(path, _LARGEST_FILE_MIB)).get(
        "tokenizer_class"
    )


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
        _SETTINGS_FILE: json.dumps(settings).encode(),
    }
