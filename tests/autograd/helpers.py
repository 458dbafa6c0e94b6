"""float64 operands, and Functions with a chosen backward."""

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
