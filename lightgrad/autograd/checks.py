"""Comparing backward with finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lightgrad._core.interop import from_memory
from lightgrad._core.kernels import dtypes
from lightgrad._core.tape.function import NoDerivative
from lightgrad.autograd.grad_mode import enable_grad
from lightgrad.autograd.passes import grad
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, UnsupportedError
from lightgrad.interop.data import tensor
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Array, Tensor

# A seed of 1 would pass a backward that ignores the gradient it is given. A power of two divides out exactly.
_SEED = -2.0


class GradcheckError(AutogradError):
    """Backward and finite differences disagree."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """True if the gradients of `func(*inputs)` match central differences; else raises GradcheckError.

    The inputs that require grad are checked, and should be float64. They are perturbed in place and put
    back, so `func` may also reach them some other way, as a module does its parameters. A NaN or an infinity
    fails. `fast_mode` compares one random projection of each Jacobian, and not each element.

    `check_undefined_grad` and `check_grad_dtypes` change nothing: each output is always differentiated on
    its own, and a gradient always has its tensor's dtype.

        gradcheck(lightgrad.tanh, lightgrad.randn(3, dtype=lightgrad.float64, requires_grad=True))
    """
    _refuse(
        "gradcheck",
        {
            "check_batched_grad=True": check_batched_grad,
            "check_forward_ad=True": check_forward_ad,
            "check_backward_ad=False": not check_backward_ad,
            "masked=True": masked,
        },
    )
    check = _Check("gradcheck", eps, atol, rtol, nondet_tol, fast_mode, raise_exception)
    return check.run(func, _arguments(inputs), skip_constants=True)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the backward pass of `func`, by the inputs and by `grad_outputs`.

    `grad_outputs` has a tensor for each output that requires grad, and is random by default.
    """
    _refuse(
        "gradgradcheck",
        {
            "check_batched_grad=True": check_batched_grad,
            "check_fwd_over_rev=True": check_fwd_over_rev,
            "check_rev_over_rev=False": not check_rev_over_rev,
            "masked=True": masked,
        },
    )
    arguments = _arguments(inputs)
    variables = list(_variables("gradgradcheck", arguments).values())

    @enable_grad()
    def outputs() -> list[Tensor]:
        return [y for y in _floating_outputs("gradgradcheck", func(*arguments)).values() if y.requires_grad]

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        return tuple(
            grad(outputs(), variables, values[len(arguments) :], create_graph=True, materialize_grads=True)
        )

    if grad_outputs is None:
        stream = np.random.default_rng(0)
        grad_outputs = [_random_like(y, stream, gen_non_contig_grad_outputs) for y in outputs()]
    check = _Check("gradgradcheck", eps, atol, rtol, nondet_tol, fast_mode, raise_exception)
    return check.run(gradients, (*arguments, *_arguments(grad_outputs)), skip_constants=False)


def _refuse(op: str, requests: dict[str, bool | None]) -> None:
    for argument, requested in requests.items():
        if requested:
            raise UnsupportedError(f"{op}: {argument} is not supported")


def _arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)


def _variables(op: str, arguments: tuple[Any, ...]) -> dict[int, Tensor]:
    variables = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not variables:
        raise ArgumentError(f"{op}: at least one input must be a tensor that requires grad")
    for position, x in variables.items():
        if x.dtype in dtypes.NARROW_FLOATS:
            name = str(x.dtype).rpartition(".")[2]
            raise DTypeError(f"{op}: input {position} is {name}, which is too coarse; use float64")
        expanded = any(size > 1 and step == 0 for size, step in zip(x.shape, x.stride(), strict=True))
        if x._buffer.readonly or (expanded and x.numel()):
            raise ArgumentError(f"{op}: input {position} is read-only or expanded; clone() it")
    return variables


def _floating_outputs(op: str, returned: Any) -> dict[int, Tensor]:
    outputs = enumerate(_arguments(returned))
    floating = {i: y for i, y in outputs if isinstance(y, Tensor) and y.dtype.to_real().is_floating_point}
    if not floating:
        raise ArgumentError(f"{op}: the function returned no floating-point tensor")
    return floating


def _random_like(y: Tensor, stream: np.random.Generator, strided: bool) -> Tensor:
    values = tensor(_shaped_like(y, stream.uniform(-1, 1, _real_count(y))), dtype=y.dtype, device=y.device)
    return (stack([values, values], -1)[..., 0] if strided else values).detach().requires_grad_()


def _real_count(x: Tensor) -> int:
    """A complex element counts as its two parts."""
    return x.numel() << x.is_complex()


def _flat(x: Tensor) -> Array:
    return np.array(x.detach().flatten().tolist(), complex if x.is_complex() else float).view(float)


def _shaped_like(x: Tensor, flat: Array) -> Array:
    return flat.view(complex if x.is_complex() else float).reshape(x.shape)


class _Directions:
    """The directions in which a tensor is probed: along each element, or one of unit length at random."""

    def __init__(self, x: Tensor, stream: np.random.Generator | None) -> None:
        self.x, self.shape, self.size = x, (*x.shape, *[2] * x.is_complex()), _real_count(x)
        self.random: Array | None = None
        if stream is not None:
            drawn = stream.standard_normal(self.size)
            self.random = drawn / np.linalg.norm(drawn)
        self.count = self.size if stream is None else 1

    def __iter__(self) -> Iterator[Array]:
        for index in range(self.count):
            direction = np.eye(1, self.size, index) if self.random is None else self.random
            yield _shaped_like(self.x, direction)

    def components(self, flat: Array) -> Any:
        return flat if self.random is None else flat @ self.random

    def describe(self, index: int) -> str:
        if self.random is not None:
            return " (projected)"
        return str([int(i) for i in np.unravel_index(index, self.shape)]) if self.shape else ""


# (output position, input position) -> a matrix with a row for each of the output's directions, and a column
# for each of the input's.
_Jacobians: TypeAlias = "dict[tuple[int, int], Array]"


@dataclass
class _Check:
    op: str
    eps: float
    atol: float
    rtol: float
    nondet_tol: float
    fast_mode: bool
    raise_exception: bool

    @enable_grad()
    def run(self, func: Callable[..., Any], arguments: tuple[Any, ...], skip_constants: bool) -> bool:
        if not self.eps > 0:
            raise ArgumentError(f"{self.op}: eps must be positive, got {self.eps}")
        self.inputs = _variables(self.op, arguments)
        if any(x.dtype.to_real() is not dtypes.float64 for x in self.inputs.values()):
            warnings.warn(f"{self.op}: an input is not float64, so the check may well fail", stacklevel=5)
        self.func, self.arguments = func, arguments
        self.outputs = self.evaluate()
        if skip_constants:  # unless all are constant: then their differences must be zero
            self.outputs = {i: y for i, y in self.outputs.items() if y.requires_grad} or self.outputs
        stream = np.random.default_rng(0) if self.fast_mode else None
        self.rows = {i: _Directions(y, stream) for i, y in self.outputs.items()}
        self.columns = {j: _Directions(x, stream) for j, x in self.inputs.items()}
        try:
            fault = self.first_fault()
        except NoDerivative as error:
            fault = f"{self.op}: {error}"
        if fault and self.raise_exception:
            raise GradcheckError(fault)
        return fault is None

    def first_fault(self) -> str | None:
        with np.errstate(invalid="ignore"):
            backward, again, differences = self.by_backward(), self.by_backward(), self.by_differences()
            fault = self.mismatch(backward, differences, "finite differences give", self.atol, self.rtol)
            return fault or self.mismatch(backward, again, "a second pass gives", self.nondet_tol, 0)

    def evaluate(self) -> dict[int, Tensor]:
        return _floating_outputs(self.op, self.func(*self.arguments))

    def zero_jacobians(self) -> _Jacobians:
        return {
            (i, j): np.zeros((rows.count, columns.count))
            for i, rows in self.rows.items()
            for j, columns in self.columns.items()
        }

    def by_backward(self) -> _Jacobians:
        jacobians = self.zero_jacobians()
        for i, y in self.outputs.items():
            for row, direction in enumerate(self.rows[i] if y.requires_grad else ()):
                seed = tensor(_SEED * direction, dtype=y.dtype, device=y.device)
                gradients = grad(y, list(self.inputs.values()), seed, True, materialize_grads=True)
                for j, gradient in zip(self.inputs, gradients, strict=True):
                    jacobians[i, j][row] = self.columns[j].components(_flat(gradient)) / _SEED
        return jacobians

    def by_differences(self) -> _Jacobians:
        jacobians = self.zero_jacobians()
        for j, x in self.inputs.items():
            for column, direction in enumerate(self.columns[j]):
                above, below = self.moved(x, self.eps * direction), self.moved(x, -self.eps * direction)
                for i, rows in self.rows.items():
                    jacobians[i, j][:, column] = rows.components(above[i] - below[i]) / (2 * self.eps)
        return jacobians

    def moved(self, x: Tensor, step: Array) -> dict[int, Array]:
        """The outputs at x + step. The write is not counted, so other graphs that hold x stay usable."""
        values = from_memory(x.data_ptr(), x.shape, x.stride(), x.dtype, x.device, x, False)
        original = values.clone()
        try:
            values.copy_(original + tensor(step, device=x.device))
            return {i: _flat(y) for i, y in self.evaluate().items()}
        finally:
            values.copy_(original)

    def mismatch(
        self, found: _Jacobians, expected: _Jacobians, source: str, atol: float, rtol: float
    ) -> str | None:
        for (i, j), reference in expected.items():
            close = np.isfinite(reference) & (abs(found[i, j] - reference) <= atol + rtol * abs(reference))
            if not close.all():
                row, column = np.argwhere(~close)[0]
                return (
                    f"{self.op}: for the derivative of output {i}{self.rows[i].describe(row)} by input "
                    f"{j}{self.columns[j].describe(column)}, backward gives {found[i, j][row, column]:.9g} "
                    f"but {source} {reference[row, column]:.9g}; {(~close).sum()} of {close.size} differ"
                )
        return None
