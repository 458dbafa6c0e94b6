from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, TypeAlias

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._factory import Device, DType, fill_for_fan_in, new_parameter
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import dropout
from lightgrad.nn.functional._checks import expect_probability, expect_shape
from lightgrad.nn.utils.rnn import PackedSequence, checked_batch_sizes
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.recurrent import Stretches, Weights, recurrent
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor

State: TypeAlias = Sequence[Tensor]  # the output first
_MOST_LAYERS = 10_000  # each takes little memory, so a mistaken count would run for hours before it failed
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _elman_mode(op: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f"{op}: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _initial_state(op: str, hx: Any, x: Tensor, shapes: Sequence[Sequence[int]]) -> State:
    if hx is None:
        return [x.new_zeros(shape) for shape in shapes]
    if len(shapes) == 2 and (isinstance(hx, Tensor) or len(hx) != 2):
        raise ArgumentError(f"{op}: the initial state must be a pair (h_0, c_0)")
    state: State = hx if len(shapes) == 2 else [hx]
    for part, shape in zip(state, shapes, strict=True):
        expect_shape(op, "the initial state", expect_tensor(op, part), shape)
    return state


def _check_input(op: str, x: Tensor, axes: tuple[int, ...], features: int) -> None:
    if expect_tensor(op, x).ndim not in axes or x.shape[-1] != features:
        counts = " or ".join(map(str, axes))
        raise ShapeError(f"{op}: needs {counts} axes and {features} features, got shape {tuple(x.shape)}")


class RNNBase(Module):
    """Recurrent layers: `output, last_state = layer(input, first_state)`.

    The input is (seq, batch, input_size), or batch first, or without the batch, or a PackedSequence. A state
    is (layers * directions, batch, hidden_size), and starts at 0 by default. `dropout` acts between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if mode not in _GATES:
            raise ArgumentError(f"{name}: mode must be one of {list(_GATES)}, got {mode!r}")
        if min(input_size, hidden_size, num_layers) < 1:
            raise ArgumentError(
                f"{name}: input_size, hidden_size and num_layers must be positive, got {input_size}, "
                f"{hidden_size} and {num_layers}"
            )
        if num_layers > _MOST_LAYERS:
            raise ArgumentError(f"{name}: num_layers can be at most {_MOST_LAYERS}, got {num_layers}")
        if proj_size and not (mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ArgumentError(f"{name}: only an LSTM has a proj_size, below hidden_size; got {proj_size}")
        expect_probability(name, "dropout", dropout)
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.mode, self.num_layers = mode, num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional

        rows, output_size = _GATES[mode] * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            features = len(self._suffixes(layer)) * output_size if layer else input_size
            shapes: dict[str, Sequence[int]] = {
                "weight_ih": (rows, features),
                "weight_hh": (rows, output_size),
            }
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for suffix in self._suffixes(layer):
                for stem, shape in shapes.items():
                    self.register_parameter(stem + suffix, new_parameter(shape, device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_for_fan_in(self.hidden_size, *self.parameters())

    def flatten_parameters(self) -> None:
        """A hint about memory layout, which has no effect here."""

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    @cached_property
    def _all_weights(self) -> list[list[str]]:
        absent = ("weight_hr",) * (not self.proj_size) + ("bias_ih", "bias_hh") * (not self.bias)
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[stem + suffix for stem in Weights._fields if stem not in absent] for suffix in suffixes]

    @cached_property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Parameter]:
        return [getattr(self, name) for name in self._flat_weights_names]

    def __getstate__(self) -> Any:
        """With the lists that PyTorch's class needs, if it is to open the pickle."""
        weights = [self._parameters.get(name) for name in self._flat_weights_names]
        return super().__getstate__() | {"_all_weights": self._all_weights, "_flat_weights": weights}

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        output, state = (
            self._run_packed(input, hx) if isinstance(input, PackedSequence) else self._run(input, hx)
        )
        return output, tuple(state) if self.mode == "LSTM" else state[0]

    def _first_state(self, hx: Any, x: Tensor, batch: Sequence[int]) -> State:
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + (self.mode == "LSTM")]
        shapes = [(self.num_layers * (1 + self.bidirectional), *batch, size) for size in sizes]
        return _initial_state(type(self).__name__, hx, x, shapes)

    def _run(self, input: Tensor, hx: Any) -> tuple[Tensor, State]:
        _check_input(type(self).__name__, input, (2, 3), self.input_size)
        swapped = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1) if swapped else input
        if len(x) == 0:
            raise ShapeError(f"{type(self).__name__}: the sequence in shape {tuple(input.shape)} is empty")
        state = self._first_state(hx, x, x.shape[1:-1])
        if x.ndim == 2:
            rows, state = self._run_layers(x, [(len(x), 1)], [part.unsqueeze(1) for part in state])
            return rows, [part.squeeze(1) for part in state]
        rows, state = self._run_layers(x.flatten(0, 1), [(len(x), x.shape[1])], state)
        output = rows.unflatten(0, x.shape[:2])
        return output.transpose(0, 1) if swapped else output, state

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        _check_input(type(self).__name__, input.data, (2,), self.input_size)
        sizes = checked_batch_sizes(type(self).__name__, input)
        state = self._first_state(hx, input.data, sizes[:1])
        if hx is not None and input.sorted_indices is not None:
            state = [part.index_select(1, input.sorted_indices) for part in state]
        stretches = [(len(list(steps)), batch) for batch, steps in groupby(sizes)]
        rows, state = self._run_layers(input.data, stretches, state)
        if input.unsorted_indices is not None:
            state = [part.index_select(1, input.unsorted_indices) for part in state]
        return input._replace(data=rows), state

    def _run_layers(self, x: Tensor, stretches: Stretches, initial: State) -> tuple[Tensor, State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training)
            directions = []
            for suffix in self._suffixes(layer):
                weights = Weights._make(getattr(self, stem + suffix, None) for stem in Weights._fields)
                state, reverse = [part[len(finals)] for part in initial], suffix.endswith("reverse")
                outputs, *final = recurrent(
                    type(self).__name__, self.mode, x, state, weights, stretches, reverse
                )
                directions.append(outputs)
                finals.append(final)
            x = cat(directions, -1) if self.bidirectional else directions[0]
        return x, [stack(part) for part in zip(*finals, strict=True)]

    def extra_repr(self) -> str:
        usual = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        unusual = [f"{key}={getattr(self, key)}" for key in usual if getattr(self, key) != usual[key]]
        return ", ".join([str(self.input_size), str(self.hidden_size), *unusual])


class LSTM(RNNBase):
    """Long short-term memory, with the arguments of `RNNBase` after `mode`. Its state is a pair (h, c)."""

    mode = "LSTM"  # stored layers may lack their own

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units, with the arguments of `RNNBase` after `mode`."""

    mode = "GRU"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNN(RNNBase):
    """Elman's layers, with tanh or relu. The further arguments are those of `RNNBase`, from `bias` on."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            _elman_mode("RNN", nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
        self.nonlinearity = nonlinearity


class RNNCellBase(Module):
    """One step: `state = cell(input, state)`, for an input (batch, input_size) or (input_size,)."""

    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias, rows = (
            input_size,
            hidden_size,
            bias,
            num_chunks * hidden_size,
        )
        self.weight_ih = new_parameter((rows, input_size), device, dtype)
        self.weight_hh = new_parameter((rows, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, new_parameter((rows,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_for_fan_in(self.hidden_size, *self.parameters())

    def _step(self, mode: str, input: Tensor, hx: Any) -> State:
        name = type(self).__name__
        _check_input(name, input, (1, 2), self.input_size)
        state = _initial_state(
            name, hx, input, [(*input.shape[:-1], self.hidden_size)] * (1 + (mode == "LSTM"))
        )
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        if input.ndim == 2:
            return recurrent(name, mode, input, state, weights)
        return [x[0] for x in recurrent(name, mode, input[None], [part[None] for part in state], weights)]

    def extra_repr(self) -> str:
        relu = ", nonlinearity=relu" if getattr(self, "nonlinearity", None) == "relu" else ""
        return f"{self.input_size}, {self.hidden_size}{'' if self.bias else ', bias=False'}{relu}"


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_elman_mode("RNNCell", self.nonlinearity), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, memory = self._step("LSTM", input, hx)
        return hidden, memory


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
