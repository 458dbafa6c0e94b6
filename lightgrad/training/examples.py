"""The tokens of a run's files, the examples that they are cut into, and the order of those."""

from __future__ import annotations

import array
import bisect
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lightgrad.errors import LightgradError
from lightgrad.models import ByteTokenizer
from lightgrad.tensor import Array
from lightgrad.training.data import TextError, python_manual, read_text
from lightgrad.training.records import RecordEncoder, holds_records, parse_records

_IGNORED = -100  # as a label
_PACK_LENGTH = 1024  # tokens; longer products are hardly faster, and their activations take more memory


@dataclasses.dataclass(frozen=True)
class Examples:
    """Stretches of tokens, each of which is read by itself: records, and windows of text."""

    tokens: Array
    spans: Array  # (examples, 2): where each starts and ends
    context: int  # a whole window has one token more, and a record has no more than this
    is_prompt: Array  # of the first tokens: those that are read but not learned

    @classmethod
    def of_text(cls, tokens: Array, context: int) -> Examples:
        return cls(tokens, _windows(0, len(tokens), context), context, np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, chosen: slice | Array) -> Examples:
        return dataclasses.replace(self, spans=self.spans[chosen])

    def token_count(self) -> int:
        """Of the tokens that follow another."""
        return int(np.diff(self.spans).sum()) - len(self)

    def label_count(self) -> int:
        return self.token_count() - sum(int(self.is_prompt[a + 1 : b].sum()) for a, b in self.spans.tolist())

    def opening(self, length: int) -> list[int]:
        """The first example's prompt, or else up to `length` of its tokens."""
        start, end = self.spans[0].tolist()
        length = int(self.is_prompt[start:end].sum()) or length
        return [int(token) for token in self.tokens[start : min(start + length, end - 1)]]

    def split(self, share: float) -> tuple[Examples, Examples]:
        """The rest, and that share of the examples from the middles of equal parts."""
        count = max(round(share * len(self)), share > 0)
        is_held = np.zeros(len(self), bool)
        is_held[(2 * np.arange(count) + 1) * len(self) // (2 * count or 1)] = True
        return self[~is_held], self[is_held]

    def steps_per_pass(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def batch(self, step: int, batch_size: int, seed: int) -> Examples:
        """That of a step from 0. A pass takes each example once, in batches as even as can be."""
        count = self.steps_per_pass(batch_size)
        number, place = divmod(step, count)
        return self[
            _order(len(self), seed, number)[place * len(self) // count : (place + 1) * len(self) // count]
        ]

    def inputs(self) -> Iterator[Sequence[Array]]:
        """Ids and labels: of the whole windows, stacked; then of the rest, packed in rows with positions."""
        lengths = np.diff(self.spans)[:, 0]
        if len(starts := self.spans[lengths > self.context, :1].astype(np.int64)):
            ids = self.tokens[starts + np.arange(self.context + 1)].astype(np.int64)
            yield ids, ids
        packs: list[list[slice]] = []
        room = 0
        for start, end in self.spans[lengths <= self.context].tolist():
            if end - start > room:
                packs.append([])
                room = _PACK_LENGTH
            packs[-1].append(slice(start, end))
            room -= end - start
        for pack in packs:
            rows = np.concatenate([self._rows(span) for span in pack], axis=1)
            yield rows[:1], rows[1:2], rows[2:]

    def _rows(self, span: slice) -> Array:
        ids = self.tokens[span]
        rows = np.stack([ids, ids, np.arange(len(ids))])
        rows[1, 0] = rows[1, np.flatnonzero(self.is_prompt[span])] = _IGNORED
        return rows


@functools.lru_cache(maxsize=1)
def _order(count: int, seed: int, number: int) -> Array:
    """NumPy promises to keep a bit generator's stream, but not what `permutation` makes of it."""
    return np.random.PCG64([seed, number]).random_raw(count).argsort(kind="stable")


def _windows(start: int, end: int, context: int) -> Array:
    """Each begins with the last token of the one before, so every token but the first is predicted once."""
    starts = np.arange(start, end - 1, context)
    return np.stack([starts, np.minimum(starts + context + 1, end)], axis=1).astype(np.min_scalar_type(end))


class Corpus:
    """The tokens of files, end to end in the narrowest dtype. Without a file, those of Python's manual."""

    def __init__(
        self,
        paths: Sequence[Path],
        encoding: str | None,
        encoder: RecordEncoder,
        progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        self._encoder, self._progress = encoder, progress
        dtype = np.min_scalar_type(max(encoder.vocab_size, ByteTokenizer.vocab_size) - 1)
        self._ids = array.array(dtype.char)  # grows in place, where joining pieces would need a second copy
        self._is_prompt = bytearray()
        self._records = array.array("q")  # the start, the end and the line of each
        self._texts: list[tuple[int, int]] = []
        self._paths, self._file_ends = paths, list[int]()
        for path in paths:
            blocks = read_text(path, encoding)
            start = next(blocks)
            blocks = itertools.chain([start], blocks)
            if holds_records(path, start):
                self._add_records(path, blocks)
            else:
                self._add_text(blocks)
            self._file_ends.append(len(self._ids))
        if not paths:
            self._add_text([python_manual()])
        self.tokens = np.frombuffer(self._ids, dtype)
        self.is_prompt = np.frombuffer(self._is_prompt, bool)
        self.records = np.frombuffer(self._records, np.int64).reshape(-1, 3)[:, :2]
        self.lengths = np.diff(self.records)[:, 0]

    def _add(self, piece: Sequence[int]) -> None:
        ids = np.asarray(piece)
        self._encoder.tokenizer.check_known(ids.max(initial=0), self._encoder.vocab_size)
        self._ids.frombytes(ids.astype(self._ids.typecode).tobytes())
        self._progress(len(ids))

    def _add_text(self, blocks: Iterable[str]) -> None:
        start = len(self._ids)
        if self._texts and self._texts[-1][1] == start:
            start = self._texts.pop()[0]
        for piece in self._encoder.tokenizer.encode_long(blocks):
            self._add(piece)
        self._texts.append((start, len(self._ids)))

    def _add_records(self, path: Path, blocks: Iterator[str]) -> None:
        before = len(self._records)
        for line, record in parse_records(path, blocks):
            try:
                for ids, learned in self._encoder.examples(record):
                    start = len(self._ids)
                    self._add(ids)
                    self._records.extend([start, len(self._ids), line])
                    self._is_prompt += bytes(start - len(self._is_prompt)) + b"\1" * len(ids)
                    for first, end in learned:
                        self._is_prompt[start + first : start + end] = bytes(end - first)
            except (ValueError, LightgradError, RecursionError) as error:
                raise TextError(f"{path}, line {line}: {error}") from None
        if len(self._records) == before:
            raise TextError(f"{path} is empty: it holds no record to train on")

    def too_long(self, context: int) -> str | None:
        """Says which records have more tokens than that, if any do."""
        if not len(long := np.flatnonzero(self.lengths > context)):
            return None
        start, end, line = self._records[3 * long[0] : 3 * long[0] + 3]
        place = f"{self._paths[bisect.bisect(self._file_ends, start)]}, line {line}"
        count = f" ({len(long):,} are too long, with up to {self.lengths.max()})" if len(long) > 1 else ""
        return f"{place}: the record has {end - start} tokens, and the context is {context}{count}"

    def examples(self, context: int) -> Examples:
        """The windows of the texts, and then the records that are not `too_long`."""
        spans = [*(_windows(*text, context) for text in self._texts), self.records[self.lengths <= context]]
        joined = np.concatenate(spans, dtype=np.min_scalar_type(len(self.tokens)), casting="unsafe")
        return Examples(self.tokens, joined, context, self.is_prompt)
