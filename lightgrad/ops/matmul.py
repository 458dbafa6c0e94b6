"""The special cases of `matmul` that PyTorch names."""

from __future__ import annotations

from lightgrad._core.ops import elementwise
from lightgrad._core.ops import matmul as compiled
from lightgrad._declaring import op
from lightgrad.errors import ShapeError
from lightgrad.ops.arguments import broadcast_shape, check_alike, is_constant
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.tensor import Number, Tensor

matmul = op(compiled.matmul)


def _check_dimensions(op: str, a: Tensor, b: Tensor, expected: tuple[int, int]) -> None:
    if (expect_tensor(op, a).ndim, expect_tensor(op, b).ndim) != expected:
        raise ShapeError(
            f"{op}: needs a {expected[0]}-D and a {expected[1]}-D tensor, got shapes {tuple(a.shape)} and "
            f"{tuple(b.shape)}"
        )


@op
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _check_dimensions("dot", input, tensor, (1, 1))
    return input @ tensor


@op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    _check_dimensions("mv", input, vec, (2, 1))
    return input @ vec


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _check_dimensions("mm", input, mat2, (2, 2))
    return input @ mat2


def _ignored(x: Tensor) -> Tensor:
    """Zeros, which give `x` a gradient of zeros."""
    return x.masked_fill(x.new_ones((), dtype=bool), 0)


@op
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """beta * input + alpha * (mat1 @ mat2). A term whose factor is 0 has no effect, even if it holds NaN."""
    _check_dimensions("addmm", mat1, mat2, (2, 2))
    check_alike("addmm", input, mat1)
    check_alike("addmm", input, mat2)
    product, addend = widened(mat1) @ widened(mat2), widened(input)
    if broadcast_shape("addmm", input.shape, product.shape) != product.shape:
        raise ShapeError(f"addmm: input {tuple(input.shape)} does not broadcast to {tuple(product.shape)}")
    if not is_constant("addmm", beta, 1):
        addend = _ignored(addend) if is_constant("addmm", beta, 0) else addend * beta
    if is_constant("addmm", alpha, 0):
        product = _ignored(widened(mat1)) @ _ignored(widened(mat2))
    return elementwise.add(addend, product, alpha=alpha).to(input.dtype)


@op
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    _check_dimensions("bmm", input, mat2, (3, 3))
    if len(input) != len(mat2):
        raise ShapeError(f"bmm: the batch sizes differ: {len(input)} != {len(mat2)}")
    return input @ mat2


@op
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    _check_dimensions("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2
