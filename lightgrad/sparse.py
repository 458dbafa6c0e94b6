"""Sparse tensors in coordinate form: enough to hold one, and to multiply a dense matrix by it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lightgrad._core.factories import empty
from lightgrad._core.tensor import formats
from lightgrad._declaring import method, op
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.interop.data import as_tensor
from lightgrad.ops.intercepting import call_without_overrides
from lightgrad.tensor import Tensor

__all__ = ["mm"]


def _of_values(name: str) -> Any:
    return property(lambda self: getattr(self._entries, name))


class _Coordinates(Tensor):
    """As a dense tensor it is on the meta device, so that no op can take it for one with other values."""

    layout, is_sparse = formats.layout.sparse_coo, True
    device, requires_grad = _of_values("device"), _of_values("requires_grad")
    _places: Tensor
    _entries: Tensor
    _coalesced: bool

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name in ("mm", "matmul") and not kwargs:
            return mm(*args)
        if name == "__rmatmul__":
            return mm(*args[::-1])
        if name in ("to", "cpu", "cuda", "detach", "clone", "float", "double", "half", "long"):
            entries = func(args[0]._entries, *args[1:], **kwargs or {})
            return _made(args[0]._places.to(entries.device), entries, args[0].shape, args[0]._coalesced)
        if name.startswith("new_"):
            return func(args[0]._entries, *args[1:], **kwargs or {})
        if name in ("size", "dim", "numel", "is_floating_point", "to_sparse"):
            return call_without_overrides(func, types, args, kwargs)
        raise UnsupportedError(f"{name}: does not support sparse tensors; use to_dense()")

    def _indices(self) -> Tensor:
        return self._places

    def _values(self) -> Tensor:
        return self._entries.detach()

    def _nnz(self) -> int:
        return len(self._entries)

    def is_coalesced(self) -> bool:
        return self._coalesced

    def indices(self) -> Tensor:
        return self.coalesce()._places

    def values(self) -> Tensor:
        return self.coalesce()._entries

    def coalesce(self) -> _Coordinates:
        """With its entries in order, and those of one place added up."""
        if self._coalesced or not self._nnz():
            return self
        places, slots = self._places.unique(return_inverse=True, dim=1)
        sums = self._entries.new_zeros(places.shape[1]).index_add(0, slots, self._entries)
        return _made(places, sums, self.shape, True)

    def to_dense(self) -> Tensor:
        return self._entries.new_zeros(self.shape).index_put(tuple(self._places), self._entries, True)

    def copy_(self, src: Any, non_blocking: bool = False) -> Tensor:
        if not isinstance(src, _Coordinates) or src.shape != self.shape:
            raise ArgumentError(f"copy_: needs a sparse tensor of shape {tuple(self.shape)}")
        self._places, self._coalesced = src._places.to(self.device), src._coalesced
        self._entries = src._entries.to(self._entries, copy=True)
        return self

    def t(self) -> _Coordinates:
        if self.ndim > 2:
            raise ShapeError(f"t: needs at most 2 dimensions, got shape {tuple(self.shape)}")
        return _made(self._places.flip(0), self._entries, self.shape[::-1], False)

    T = property(t)

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, (self._places, self._entries, tuple(self.shape), self._coalesced)

    def __copy__(self) -> Any:
        return self.detach()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return _made(self._places.clone(), self._entries.__deepcopy__(memo), self.shape, self._coalesced)

    def __repr__(self) -> str:
        return f"sparse_coo_tensor({self._places}, {self._entries}, size={tuple(self.shape)})"


def _made(places: Tensor, entries: Tensor, shape: Sequence[int], coalesced: bool) -> _Coordinates:
    made = _Coordinates(empty((), dtype=entries.dtype, device="meta").expand(tuple(shape)))
    made._places, made._entries, made._coalesced = places, entries, coalesced
    return made


@op(method=False)
def sparse_coo_tensor(
    indices: Any, values: Any, size: Sequence[int] | None = None, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """The tensor with `values[k]` at the place `indices[:, k]`. Values of one place add up."""
    entries = as_tensor(values, dtype=dtype, device=device)
    places = as_tensor(indices, device=entries.device).long()
    if (
        places.ndim != 2
        or entries.shape != places.shape[1:]
        or (size is not None and len(size) != len(places))
    ):
        got = f"{tuple(places.shape)} and {tuple(entries.shape)}"
        raise ShapeError(f"sparse_coo_tensor: indices must be (ndim, n) and values (n,), got {got}")
    ends = (places.amax(1) + 1).tolist() if len(entries) else [0] * len(places)
    shape = ends if size is None else size
    if (places < 0).any() or any(end > length for end, length in zip(ends, shape, strict=True)):
        raise ArgumentError(f"sparse_coo_tensor: an index lies outside the shape {tuple(shape)}")
    return _made(places, entries, shape, False)


@method
def to_sparse(self: Tensor) -> Tensor:
    """The elements that are not zero, with their places."""
    if self.is_sparse:
        return self
    if self.ndim == 0:
        raise ShapeError("to_sparse: needs at least one dimension")
    places = self.nonzero().T
    return _made(places, self[tuple(places)], self.shape, True)


def mm(sparse: Tensor, dense: Tensor) -> Tensor:
    """The product of a sparse matrix and a dense one, in either order."""
    if sparse.ndim != 2 or dense.ndim != 2 or sparse.shape[1] != dense.shape[0]:
        raise ShapeError(f"sparse.mm: cannot multiply {tuple(sparse.shape)} by {tuple(dense.shape)}")
    if not isinstance(sparse, _Coordinates):
        return mm(dense.t(), sparse.t()).t() if dense.is_sparse else sparse.mm(dense)
    rows, columns = sparse._places
    terms = dense.index_select(0, columns) * sparse._entries[:, None]
    return terms.new_zeros(sparse.shape[0], dense.shape[1]).index_add(0, rows, terms)
