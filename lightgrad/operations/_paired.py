"""Operations with two inputs and two outputs."""

from __future__ import annotations

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.operations._base import Operation, Shape
from lightgrad.operations._recording import record
from lightgrad.tensor import Tensor


class _Default:
    """A property that gives way to an attribute of the instance."""

    def __init__(self, getter: Callable[[Any], dtypes.dtype]) -> None:
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.getter(instance)


class PairedOperation(Operation):
    """Maps (a, b) to two outputs. Write `forward` and `backward`; their tensors are checked before they run.

    class Butterfly(PairedOperation):
        keeps_activations = False

        def forward(self, in_a, in_b, out_a, out_b):
            out_a.copy_(in_a + in_b)
            out_b.copy_(in_a - in_b)

        def backward(self, grad_out_a, grad_out_b, grad_in_a, grad_in_b):
            grad_in_a.copy_(grad_out_a + grad_out_b)
            grad_in_b.copy_(grad_out_a - grad_out_b)
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, prepare in (("forward", cls._prepare_forward), ("backward", cls._prepare_backward)):
            method = getattr(cls, name)
            if not (hasattr(method, "_prepare") or getattr(method, "__isabstractmethod__", False)):
                setattr(cls, name, _guarded(method, prepare))

    @abstractmethod
    def forward(self, in_a: Tensor, in_b: Tensor, out_a: Tensor, out_b: Tensor) -> None:
        """Overwrites the outputs, and keeps on `self` whatever `backward` needs."""

    @abstractmethod
    def backward(self, grad_out_a: Tensor, grad_out_b: Tensor, grad_in_a: Tensor, grad_in_b: Tensor) -> None:
        """Overwrites the inputs' gradients, for the latest `forward`."""

    @_Default
    def input_a_dtype(self) -> dtypes.dtype:
        """The dtype of the first input and output, and their gradients. Assign or override it."""
        return self.dtype

    @_Default
    def input_b_dtype(self) -> dtypes.dtype:
        """The same for the second."""
        return self.input_a_dtype  # type: ignore[no-any-return]

    def output_shapes(self, shape_a: Shape, shape_b: Shape) -> tuple[Shape, Shape]:
        """The outputs' shapes, by default the inputs'. An override raises for inputs that do not fit."""
        return shape_a, shape_b

    def __call__(self, in_a: Tensor, in_b: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        """Runs `forward`, with `options`, into new tensors, and records one entry with two outputs.

        Backward through it raises if the operation `keeps_activations` and has run again in between.
        It has a first derivative only.
        """
        shapes = self._checked_output_shapes({"in_a": in_a, "in_b": in_b})
        out_a, out_b = record(self, (in_a, in_b), shapes, options)
        return out_a, out_b

    def _check_pair(self, pair: dict[str, Tensor]) -> None:
        for (role, x), dtype in zip(pair.items(), (self.input_a_dtype, self.input_b_dtype), strict=True):
            self._check_tensor(role, x, dtype)

    def _checked_output_shapes(self, inputs: dict[str, Tensor]) -> tuple[Shape, Shape]:
        self._check_pair(inputs)
        shape_a, shape_b = (tuple(x.shape) for x in inputs.values())
        self._check_fits(shape_a)
        return self.output_shapes(shape_a, shape_b)

    def _check_all(self, input_side: dict[str, Tensor], output_side: dict[str, Tensor]) -> None:
        shapes = self._checked_output_shapes(input_side)
        self._check_pair(output_side)
        for (role, x), shape in zip(output_side.items(), shapes, strict=True):
            self._check_shape(role, x, shape)

    def _prepare_forward(self, in_a: Tensor, in_b: Tensor, out_a: Tensor, out_b: Tensor) -> None:
        inputs, outputs = {"in_a": in_a, "in_b": in_b}, {"out_a": out_a, "out_b": out_b}
        self._check_all(inputs, outputs)
        self._begin_writing(outputs, inputs)
        self._state_number += 1

    def _prepare_backward(self, out_a: Tensor, out_b: Tensor, in_a: Tensor, in_b: Tensor) -> None:
        given, wanted = {"grad_out_a": out_a, "grad_out_b": out_b}, {"grad_in_a": in_a, "grad_in_b": in_b}
        self._check_all(wanted, given)
        self._begin_writing(wanted, given)


def _guarded(method: Callable[..., None], prepare: Callable[..., None]) -> Callable[..., None]:
    """`method`, unrecorded, after `prepare` has seen `self` and the four tensors."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> None:
        positional = args if len(args) >= 5 else signature.bind(*args, **kwargs).args
        prepare(*positional[:5])
        with no_grad():
            method(*args, **kwargs)

    guarded._prepare = prepare  # type: ignore[attr-defined]
    return guarded
