"""The wrapper that PyTorch needed before 0.4, and that older programs still write."""

from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        return expect_tensor("Variable", data).detach().requires_grad_(requires_grad)


class Variable(metaclass=_AnyTensor):
    """Gives a new leaf on the memory of `data`. As in PyTorch, `volatile` has no effect."""
