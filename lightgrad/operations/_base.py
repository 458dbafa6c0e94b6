"""What all operations have: a device and a dtype, a built shape, a mode, and bound parameters."""

from __future__ import annotations

import enum
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lightgrad._core import factories
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.writes import begin_raw_write
from lightgrad.errors import ArgumentError, AutogradError, DeviceError, DTypeError, ShapeError
from lightgrad.operations._overlap import share_memory
from lightgrad.tensor import Tensor

Shape: TypeAlias = tuple[int, ...]

_BOUND = ("weight", "bias", "weight_grad", "bias_grad")


class OperationType(enum.Enum):
    """What an operation computes. Your own are CUSTOM unless they say otherwise."""

    CUSTOM = "custom"
    LINEAR = "linear"
    ROPE = "rope"


class TrainingMode(enum.Enum):
    """In EVAL, an operation need not keep what only `backward` uses."""

    NORMAL = "normal"
    EVAL = "eval"


@dataclass(frozen=True)
class BuildContext:
    """What `build` needs to know: the largest shape of the first input."""

    input_shape: Shape

    def __post_init__(self) -> None:
        shape = tuple(operator.index(size) for size in self.input_shape)
        if any(size < 0 for size in shape):
            raise ShapeError(f"BuildContext: input_shape must not have a negative size, got {shape}")
        object.__setattr__(self, "input_shape", shape)


class Operation(ABC):
    """A computation with its own `forward` and `backward`, which write into tensors that the caller owns.

    Neither is recorded on the tape. A subclass that has caches or scratch makes them in `build`.
    """

    operation_type = OperationType.CUSTOM
    keeps_activations = True  # whether `backward` uses anything that `forward` left on the object
    works_in_place = False  # whether an output may share memory with an input

    def __init__(
        self, *, device: Device | str = "cpu", dtype: dtypes.dtype | None = None, name: str | None = None
    ) -> None:
        self._name = type(self).__name__ if name is None else name
        probe = factories.empty(0, dtype=dtype, device=device)
        if not probe.is_floating_point():
            raise DTypeError(f"{self._name}: {probe.device} has no floating-point precision {probe.dtype}")
        self._device, self._dtype = probe.device, probe.dtype
        self._context: BuildContext | None = None
        self._mode = TrainingMode.NORMAL
        self._recorded_state = -1, 0  # the number and the marker of the latest call on the tape
        self._state_number = 0  # rises whenever the kept activations may have been replaced
        self.weight: Tensor | None = None
        self.bias: Tensor | None = None
        self.weight_grad: Tensor | None = None
        self.bias_grad: Tensor | None = None

    @abstractmethod
    def forward(self, *args: Any, **kwargs: Any) -> None:
        """Takes the inputs, then the outputs, which it overwrites."""

    @abstractmethod
    def backward(self, *args: Any, **kwargs: Any) -> None:
        """Takes the outputs' gradients, then the inputs', which it overwrites. Adds to bound gradients."""

    @property
    def name(self) -> str:
        return self._name

    @property
    def device(self) -> Device:
        return self._device

    @property
    def dtype(self) -> dtypes.dtype:
        return self._dtype

    @property
    def is_built(self) -> bool:
        return self._context is not None

    @property
    def input_shape(self) -> Shape:
        """The shape that the operation was built for."""
        if self._context is None:
            raise ArgumentError(f"{self.name}: call build(BuildContext(input_shape=...)) before using it")
        return self._context.input_shape

    @property
    def is_eval_mode(self) -> bool:
        return self._mode is TrainingMode.EVAL

    @property
    def state_memory_size(self) -> int:
        """Bytes of caches and scratch: the tensors and arrays among the attributes, but for bound ones."""
        held = [value for attribute, value in vars(self).items() if attribute not in _BOUND]
        held += [item for value in held if isinstance(value, dict) for item in value.values()]
        held += [item for value in held if isinstance(value, list | tuple) for item in value]
        blocks: list[Any] = [x._buffer if isinstance(x, Tensor) else x for x in held if _is_array(x)]
        return sum({id(block): block.nbytes for block in blocks}.values())

    def build(self, context: BuildContext) -> None:
        """Prepares for inputs of up to `context.input_shape`. An override must call this too."""
        self._context = self._checked_context(context)
        self._state_number += 1

    def set_training_mode(self, mode: TrainingMode) -> None:
        if not isinstance(mode, TrainingMode):
            raise TypeError(f"{self.name}: expected a TrainingMode, got {mode!r}")
        self._mode = mode

    def set_parameters(self, weight: Tensor | None, bias: Tensor | None = None) -> None:
        """Binds a module's tensors, without copying them, as `self.weight` and `self.bias`."""
        self._check_bound({"weight": weight, "bias": bias})
        self.weight, self.bias = weight, bias

    def set_gradients(self, weight_grad: Tensor | None, bias_grad: Tensor | None = None) -> None:
        """Binds the tensors that `backward` adds to, as `self.weight_grad` and `self.bias_grad`."""
        self._check_bound({"weight_grad": weight_grad, "bias_grad": bias_grad})
        pairs = ("weight_grad", weight_grad, self.weight), ("bias_grad", bias_grad, self.bias)
        for role, gradient, parameter in pairs:
            if gradient is not None and parameter is not None:
                self._check_shape(role, gradient, parameter.shape)
        self.weight_grad, self.bias_grad = weight_grad, bias_grad

    def clear_gradients(self) -> None:
        """Unbinds the gradients. Their values stay as they are."""
        self.weight_grad = self.bias_grad = None

    def __repr__(self) -> str:
        built = f"built for {self.input_shape}" if self.is_built else "not built"
        return f"<{self.name} on {self.device} in {self.dtype}, {built}>"

    def _checked_context(self, context: BuildContext) -> BuildContext:
        if not isinstance(context, BuildContext):
            raise TypeError(f"{self.name}: build expects a BuildContext, got {type(context).__name__}")
        return context

    def _check_tensor(self, role: str, x: Any, dtype: dtypes.dtype) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(f"{self.name}: {role} must be a Tensor, got {type(x).__name__}")
        if x.device != self.device:
            raise DeviceError(f"{self.name}: {role} must be on {self.device}, but is on {x.device}")
        if x.dtype is not dtype:
            raise DTypeError(f"{self.name}: {role} must be {dtype}, got {x.dtype}")

    def _check_bound(self, tensors: Mapping[str, Tensor | None]) -> None:
        for role, x in tensors.items():
            if x is not None:
                self._check_tensor(role, x, self.dtype)

    def _check_shape(self, role: str, x: Tensor, shape: Shape) -> None:
        if x.shape != tuple(shape):
            raise ShapeError(f"{self.name}: {role} must have shape {tuple(shape)}, got {tuple(x.shape)}")

    def _check_fits(self, shape: Shape) -> None:
        built = self.input_shape
        if len(shape) != len(built) or shape[-1:] != built[-1:] or any(map(operator.gt, shape, built)):
            raise ShapeError(
                f"{self.name}: shape {tuple(shape)} does not fit {built}, which it was built for: the last "
                f"size must be the same, and the others no larger"
            )

    def _begin_writing(self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> None:
        """Refuses outputs that must not be overwritten, and tells entries that saved the others."""
        parameters = {"weight": self.weight, "bias": self.bias}
        others = {role: x for role, x in parameters.items() if x is not None}
        if not self.works_in_place:
            others.update(inputs)
        for role, output in outputs.items():
            for other_role, other in others.items():
                if share_memory(output, other):
                    raise ArgumentError(f"{self.name}: {role} must not share memory with {other_role}")
            others[role] = output
        for role, output in outputs.items():
            if not (output.is_leaf and begin_raw_write(self.name, output)):
                raise AutogradError(
                    f"{self.name}: {role} is part of a graph, which would miss this unrecorded write; "
                    f"call the operation itself, as in op(...), to record it"
                )


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)
