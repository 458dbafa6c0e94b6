"""float64 operands, and Functions with a chosen backward."""

import numpy as np

import lightgrad
from lightgrad.autograd import Function


def leaf(values):
    return lightgrad.tensor(values, dtype=lightgrad.float64, requires_grad=True)


def random_leaf(*shape):
    return lightgrad.randn(shape, dtype=lightgrad.float64, requires_grad=True)


def constant(values):
    return lightgrad.tensor(values, dtype=lightgrad.float64)


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def with_backward(backward, forward=lambda x: x**3):
    """A Function of one tensor, whose gradient is `backward(x, grad)`."""

    class Custom(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, grad):
            return backward(*ctx.saved_tensors, grad)

    return Custom.apply


def drawn(m, *shape):
    """A float64 leaf of lightgrad or of PyTorch, with the same values in both."""
    return m.tensor(np.random.default_rng(shape).standard_normal(shape), requires_grad=True)


def agree(torch, program):
    """`program(m)` gives the same tensors, nested alike, under lightgrad as under PyTorch."""

    def compare(ours, theirs):
        if isinstance(theirs, torch.Tensor):
            np.testing.assert_allclose(
                ours.numpy(force=True), theirs.numpy(force=True), 1e-10, 1e-12, strict=True
            )
        elif isinstance(theirs, dict):
            assert ours.keys() == theirs.keys()
            compare([ours[key] for key in theirs], list(theirs.values()))
        elif isinstance(theirs, tuple | list):
            assert type(ours) is type(theirs)
            for pair in zip(ours, theirs, strict=True):
                compare(*pair)
        else:
            assert ours == theirs

    compare(program(lightgrad), program(torch))
