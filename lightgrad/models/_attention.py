"""Which keys each token sees: those of its own example, within its window, that are not padding."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lightgrad._core.factories import empty
from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.functional import dropout, scaled_dot_product_attention
from lightgrad.ops.basics import widened
from lightgrad.ops.creation import arange
from lightgrad.tensor import Tensor
from lightgrad.utils.checkpoint import checkpoint

_STRETCH = 256  # queries that share a mask; each is scored against at most this many keys in vain


class Cache:
    """The keys and values of the first `length` tokens, which later calls of a model continue."""

    def __init__(self) -> None:
        self.length = 0
        self.tokens: list[tuple[int, ...]] = []  # of the first positions, as far as generation has noted them
        self._stores: dict[int, list[Tensor]] = {}  # a layer's two, (batch, capacity, kv_heads, head_dim)

    def crop(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        if operator.index(length) < 0:
            raise ArgumentError(f"Cache.crop: length must be at least 0, got {length}")
        self.length = min(self.length, length)
        del self.tokens[length:]
        if not length:
            self._stores.clear()

    def extended(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """All of a layer's positions. The new ones count once the decoder has added them to `length`."""
        start, end = self.length, self.length + keys.shape[1]
        stores = self._stores.get(layer) or [keys[:, :0], values[:, :0]]
        batch, capacity = stores[0].shape[:2]
        if keys.shape[0] != batch:
            raise ShapeError(f"the cache holds a batch of {batch}, got a batch of {keys.shape[0]}")
        if end > capacity:
            stores = self._stores[layer] = [self._grown(store, 2 * end) for store in stores]
        all_keys, all_values = stores
        all_keys[:, start:end] = keys
        all_values[:, start:end] = values
        return all_keys[:, :end], all_values[:, :end]

    def reserve(self, layer: int, capacity: int) -> list[Tensor]:
        """The two stores of a layer that has been extended, with room for so many positions."""
        if self._stores[layer][0].shape[1] < capacity:
            self._stores[layer] = [self._grown(store, capacity) for store in self._stores[layer]]
        return self._stores[layer]

    def _grown(self, store: Tensor, capacity: int) -> Tensor:
        batch, _, heads, head_dim = store.shape
        grown = empty(batch, capacity, heads, head_dim, dtype=store.dtype, device=store.device)
        grown[:, : self.length] = store[:, : self.length]
        return grown


class _Block(NamedTuple):
    """Consecutive queries, and the keys that any of them sees."""

    queries: slice
    keys: slice
    mask: Tensor | None
    is_causal: bool


class Layout:
    """Where the tokens of one call stand. It cuts attention into blocks, once for all layers."""

    def __init__(
        self,
        ids: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor | None,
        cache: Cache | None,
        windows: Iterable[int | None],
        softcap: float | None,
    ) -> None:
        batch, seq = ids.shape
        self.past = past = 0 if cache is None else cache.length
        self.cache, self.positions, self._softcap, self._device = cache, position_ids, softcap, ids.device
        if attention_mask is not None and attention_mask.shape != (batch, past + seq):
            raise ShapeError(
                f"attention_mask must have shape {(batch, past + seq)}, for {past} cached and {seq} new "
                f"tokens, got {tuple(attention_mask.shape)}"
            )
        if position_ids is not None and position_ids.shape not in ((1, seq), (batch, seq)):
            raise ShapeError(f"position_ids must have shape {(batch, seq)}, got {tuple(position_ids.shape)}")
        self._is_text = None if attention_mask is None else attention_mask.to(ids.device).bool()

        # Packed rows are laid end to end, and each example is attended to by itself.
        starts = [] if position_ids is None else self._starts(position_ids.to(ids.device).expand(batch, seq))
        self._is_packed = len(starts) > batch
        if self._is_packed and cache is not None:
            raise ArgumentError("position_ids start again within a row, and a cache holds one example a row")
        if self._is_packed and self._is_text is not None:
            self._is_text = self._is_text.reshape(1, -1)
        examples = list(itertools.pairwise([*starts, batch * seq] if self._is_packed else [0, past + seq]))
        self._blocks = {
            window: [block for example in examples for block in self._cut(*example, window or past + seq)]
            for window in set(windows)
        }

    def _starts(self, positions: Tensor) -> list[int]:
        """The first token of each example, counted through all rows."""
        if self._is_text is None and self.cache is None:
            is_first = positions[:, 1:] != positions[:, :-1] + 1
        else:  # padding has arbitrary positions, so only text that follows text can start again
            is_first = positions[:, 1:] == 0
            if self._is_text is not None:
                is_first &= (self._is_text & (self._is_text.cumsum(1) > 1))[:, self.past + 1 :]
        starts: list[int] = (
            cat([is_first.new_ones(len(is_first), 1), is_first], 1).flatten().nonzero().flatten().tolist()
        )
        return starts

    def _cut(self, first: int, end: int, window: int) -> Iterator[_Block]:
        """The blocks of the example whose keys are `first` to `end`."""
        is_whole = not self.past and end - first <= window and self._softcap is None
        cuts = [] if is_whole else range(first + self.past + _STRETCH, end, _STRETCH)
        for start, stop in itertools.pairwise([first + self.past, *cuts, end]):
            keys = slice(max(first, start - window + 1), stop)
            mask = None if self._is_text is None else self._is_text[:, None, None, keys]
            if not is_whole and stop - start > 1:
                places = arange(keys.start, stop, device=self._device)
                own = places[start - stop :, None]
                band = (places <= own) & (places > own - window)
                mask = band if mask is None else mask & band
            yield _Block(slice(start - self.past, stop - self.past), keys, mask, is_whole)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, window: int | None, scale: float, p: float) -> Tensor:
        """From (batch, seq, heads, head_dim) to (batch, seq, heads * head_dim), with dropout `p`."""
        batch, seq, heads, head_dim = q.shape
        if self._is_packed:
            q, k, v = (x.flatten(0, 1)[None] for x in (q, k, v))
        parts = []
        for queries, keys, mask, is_causal in self._blocks[window]:
            operands = q, k, v
            if queries.stop - queries.start < q.shape[1] or keys.start:
                operands = q[:, queries], k[:, keys], v[:, keys]
            query, key, value = (x.transpose(1, 2) for x in operands)
            if self._softcap is None:
                part = scaled_dot_product_attention(
                    query, key, value, mask, p, is_causal, scale=scale, enable_gqa=True
                )
            else:  # it holds its scores, so they are not kept for backward
                part = checkpoint(_capped_attention, query, key, value, mask, p, scale, self._softcap)
            parts.append(part.transpose(1, 2))
        return (cat(parts, 1) if parts[1:] else parts[0]).reshape(batch, seq, heads * head_dim)


def _capped_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, scale: float, cap: float
) -> Tensor:
    """Attention over the scores `cap * tanh(score / cap)`. Shapes are (batch, heads, seq, head_dim)."""
    groups = k.shape[1], q.shape[1] // k.shape[1]
    scores = widened(q).unflatten(1, groups).flatten(2, 3) @ widened(k).mT
    shape = scores.shape
    scores = (scores * (scale / cap)).tanh().view(*q.shape[:3], shape[3]) * cap
    weights = scores.softmax(-1) if mask is None else scores.where(mask, -1e30).softmax(-1) * mask
    return (dropout(weights, p).view(shape) @ widened(v)).view(q.shape).to(q.dtype)
