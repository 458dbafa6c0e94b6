"""The kinds of tensor that a module registers when they become its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from lightgrad._core.factories import empty
from lightgrad.errors import ArgumentError
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor


class Parameter(Tensor):
    """A leaf tensor on the memory of `data`, which a Module registers when it becomes an attribute.

    A subclass may pass `data` on from `__new__`, as in PyTorch, or from `__init__`.
    """

    def __new__(cls, data: Any = None, requires_grad: Any = True, *args: Any, **kwargs: Any) -> Self:
        if cls.__init__ is Parameter.__init__:
            if args or kwargs:
                raise TypeError(f"{cls.__name__}: takes only data and requires_grad")
        elif not isinstance(data, Tensor) or not isinstance(requires_grad, bool):
            data, requires_grad = None, True  # the arguments are those of the subclass's `__init__`
        elif not data.dtype.to_real().is_floating_point:
            requires_grad = False
        data = empty(0) if data is None else expect_tensor("Parameter", data)
        return Tensor._make_subclass(cls, data, requires_grad)

    def __init__(self, data: Any = None, requires_grad: Any = True, *args: Any, **kwargs: Any) -> None:
        if type(self).__init__ is not Parameter.__init__ and data is not None:
            self.requires_grad = False
            self.data, self.requires_grad = expect_tensor("Parameter", data), requires_grad

    def _deep_copied_values(self, memo: dict[Any, Any]) -> Tensor:
        """As in PyTorch, a copied parameter has memory of its own."""
        return self.data.clone()

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor on the memory of `data`, which a Module registers as a buffer when it becomes an attribute."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        if data is not None:
            self.data, self.requires_grad = expect_tensor("Buffer", data), data.requires_grad
        self.persistent = persistent


def _refuse(*args: Any) -> Any:
    raise ArgumentError("an uninitialised tensor has no shape or values yet; call its module first")


class UninitializedTensorMixin(Tensor):
    """A tensor with a dtype and a device, whose shape is not known yet."""

    cls_to_become: ClassVar[type[Tensor]]

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Becomes an ordinary tensor of this shape, with unset values."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def _deep_copied_values(self, memo: dict[Any, Any]) -> Tensor:
        return self.data.clone()

    shape = property(_refuse)
    numel = _refuse

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _refuse()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    cls_to_become = Buffer

    def __init__(
        self, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> None:
        super().__init__(
            empty(0, device=device, dtype=dtype, requires_grad=requires_grad), persistent=persistent
        )


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedTensorMixin)
