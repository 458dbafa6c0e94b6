"""`_foreach_add` and its kin, with which optimizers apply a method to each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lightgrad.errors import ShapeError
from lightgrad.ops.arguments import expect_tensors
from lightgrad.tensor import Tensor

_METHODS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc exp expm1
    floor frac lerp lgamma log log10 log1p log2 max maximum minimum mm mul neg norm pow reciprocal round rsqrt
    sigmoid sign sin sinh sqrt sub tan tanh trunc zero
"""
# Where the arguments differ from the method's, or there is no method.
_OTHERS: dict[str, Callable[..., Tensor]] = {
    "addcdiv": lambda x, tensor1, tensor2, value=1: x.addcdiv(tensor1, tensor2, value=value),
    "addcdiv_": lambda x, tensor1, tensor2, value=1: x.addcdiv_(tensor1, tensor2, value=value),
    "addcmul": lambda x, tensor1, tensor2, value=1: x.addcmul(tensor1, tensor2, value=value),
    "addcmul_": lambda x, tensor1, tensor2, value=1: x.addcmul_(tensor1, tensor2, value=value),
    "maximum": lambda x, other: x.clamp_min(other),
    "maximum_": lambda x, other: x.clamp_min_(other),
    "minimum": lambda x, other: x.clamp_max(other),
    "minimum_": lambda x, other: x.clamp_max_(other),
    "norm": lambda x, ord=2, dtype=None: x.norm(ord, dtype=dtype),
    "pow": pow,
}


@cache
def function_named(name: str) -> Callable[..., Any]:
    """An argument that is a list or a vector has an item for each tensor. Any other serves them all."""
    method = name.removeprefix("_foreach_")
    if method.removesuffix("_") not in _METHODS.split() or not (method in _OTHERS or hasattr(Tensor, method)):
        raise AttributeError(f"module 'lightgrad' has no attribute {name!r}")
    apply = _OTHERS.get(method) or getattr(Tensor, method)

    def foreach(self: Any, *operands: Any, **options: Any) -> Sequence[Tensor]:
        count = len(
            expect_tensors(name, operands[0] if method == "pow" and isinstance(self, int | float) else self)
        )
        columns = [
            given if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0 else [given] * count
            for given in (self, *operands)
        ]
        if any(len(column) != count for column in columns):
            raise ShapeError(f"{name}: the lists must have one length, got {[*map(len, columns)]}")
        results = tuple([apply(*row, **options) for row in zip(*columns, strict=True)])
        return self if method.endswith("_") else results

    foreach.__name__ = foreach.__qualname__ = name
    return foreach
