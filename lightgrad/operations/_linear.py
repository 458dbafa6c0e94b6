"""An affine map as an operation on bound parameters."""

from __future__ import annotations

import math
import operator

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.matmul import linear
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, AutogradError, ShapeError
from lightgrad.operations._base import BuildContext, Operation, OperationType, Shape
from lightgrad.operations._recording import record
from lightgrad.tensor import Tensor


class LinearOp(Operation):
    """output = input @ weight.T + bias, for input (..., in), weight (out, in) and bias (out,) or None.

    `forward` keeps its input, without a copy, except in EVAL mode.
    """

    operation_type = OperationType.LINEAR

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        device: Device | str = "cpu",
        dtype: dtypes.dtype | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(device=device, dtype=dtype, name=name)
        self.in_features, self.out_features = operator.index(in_features), operator.index(out_features)
        if min(self.in_features, self.out_features) < 0:
            raise ArgumentError(f"{self.name}: sizes must not be negative, got {in_features}, {out_features}")
        self._input: Tensor | None = None
        self._stamp: tuple[object, ...] = ()

    def build(self, context: BuildContext) -> None:
        shape = self._checked_context(context).input_shape
        if shape[-1:] != (self.in_features,):
            raise ShapeError(f"{self.name}: the input must be (..., {self.in_features}), got {shape}")
        self._input = None
        super().build(context)

    def set_parameters(self, weight: Tensor | None, bias: Tensor | None = None) -> None:
        self._check_like_parameters("", weight, bias)
        super().set_parameters(weight, bias)

    def set_gradients(self, weight_grad: Tensor | None, bias_grad: Tensor | None = None) -> None:
        self._check_like_parameters("_grad", weight_grad, bias_grad)
        super().set_gradients(weight_grad, bias_grad)

    def forward(self, input: Tensor, output: Tensor) -> None:
        """Overwrites `output`, (..., out)."""
        self._check_output("output", output, self._output_shape("input", input))
        weight = self._bound_weight()
        self._begin_writing({"output": output}, {"input": input})
        self._state_number += 1
        with no_grad():
            output.copy_(linear(input, weight, self.bias))
        self._input = None if self.is_eval_mode else input.data
        self._stamp = self._stamp_of(input, weight)

    def backward(self, grad_output: Tensor, grad_input: Tensor) -> None:
        """Overwrites `grad_input`, and adds to the gradients that are bound, for the latest `forward`."""
        self._check_output("grad_output", grad_output, self._output_shape("grad_input", grad_input))
        input, weight = self._input, self._bound_weight()
        if input is None:
            raise AutogradError(f"{self.name}: backward needs a forward pass in NORMAL mode before it")
        if self._stamp_of(input, weight) != self._stamp:
            raise AutogradError(f"{self.name}: the input or the weight was changed after the forward pass")
        self._check_shape("grad_input", grad_input, input.shape)
        outputs = {"grad_input": grad_input, "weight_grad": self.weight_grad, "bias_grad": self.bias_grad}
        self._begin_writing(
            {role: x for role, x in outputs.items() if x is not None},
            {"grad_output": grad_output, "the input": input},
        )
        row_count = math.prod(input.shape[:-1])
        with no_grad():
            rows = grad_output.reshape(row_count, self.out_features)
            if self.weight_grad is not None:
                self.weight_grad.add_(rows.T @ input.reshape(row_count, self.in_features))
            if self.bias_grad is not None:
                self.bias_grad.add_(rows.sum(0))
            grad_input.copy_(grad_output @ weight)

    def __call__(self, input: Tensor) -> Tensor:
        """Runs `forward` into a new tensor, and records one entry, as a PairedOperation does."""
        return record(self, [input], [self._output_shape("input", input)], {})[0]

    @staticmethod
    def _stamp_of(input: Tensor, weight: Tensor) -> tuple[object, ...]:
        return input._buffer.version, weight.id, weight.data_ptr(), weight._buffer.version

    def _bound_weight(self) -> Tensor:
        if self.weight is None:
            raise ArgumentError(f"{self.name}: call set_parameters(weight, bias) before using it")
        return self.weight

    def _output_shape(self, role: str, input: Tensor) -> Shape:
        self._check_tensor(role, input, self.dtype)
        self._check_fits(input.shape)
        return (*input.shape[:-1], self.out_features)

    def _check_output(self, role: str, output: Tensor, shape: Shape) -> None:
        self._check_tensor(role, output, self.dtype)
        self._check_shape(role, output, shape)

    def _check_like_parameters(self, suffix: str, weight: Tensor | None, bias: Tensor | None) -> None:
        if weight is not None:
            self._check_output(f"weight{suffix}", weight, (self.out_features, self.in_features))
        if bias is not None:
            self._check_output(f"bias{suffix}", bias, (self.out_features,))
