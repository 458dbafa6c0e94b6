from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._factory import Device, DType, fill_for_fan_in, new_parameter
from lightgrad.nn._module import Module
from lightgrad.nn.functional import dropout
from lightgrad.nn.functional._checks import expect_probability, expect_shape
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.recurrent import Weights, recurrent
from lightgrad.ops.shapes import stack
from lightgrad.tensor import Tensor

State: TypeAlias = Sequence[Tensor]  # the output first
_MOST_LAYERS = 10_000  # each takes little memory, so a mistaken count would run for hours before it failed


class _Recurrent(Module):
    _gates: ClassVar[int]

    def __init__(
        self,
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
        if min(input_size, hidden_size, num_layers) < 1:
            raise ArgumentError(
                f"{name}: input_size, hidden_size and num_layers must be positive, got {input_size}, "
                f"{hidden_size} and {num_layers}"
            )
        if num_layers > _MOST_LAYERS:
            raise ArgumentError(f"{name}: num_layers can be at most {_MOST_LAYERS}, got {num_layers}")
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ArgumentError(f"{name}: only an LSTM has a proj_size, below hidden_size; got {proj_size}")
        expect_probability(name, "dropout", dropout)
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional

        rows, output_size = self._gates * hidden_size, proj_size or hidden_size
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

    def _run(self, input: Tensor, given: State | None, state_sizes: Sequence[int]) -> tuple[Tensor, State]:
        name = type(self).__name__
        if expect_tensor(name, input).ndim not in (2, 3) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name}: needs 2 or 3 axes and {self.input_size} features, got shape {tuple(input.shape)}"
            )
        swapped = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1).contiguous() if swapped else input
        if len(x) == 0:
            raise ShapeError(f"{name}: the sequence in shape {tuple(input.shape)} is empty")
        shapes = [(self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], size) for size in state_sizes]
        initial = [x.new_zeros(shape) for shape in shapes] if given is None else given
        for part, shape in zip(initial, shapes, strict=True):
            expect_shape(name, "the initial state", expect_tensor(name, part), shape)
        if input.ndim == 2:
            x, initial = x.unsqueeze(1), [part.unsqueeze(1) for part in initial]

        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training)
            directions = []
            for suffix in self._suffixes(layer):
                weights = Weights._make(getattr(self, stem + suffix, None) for stem in Weights._fields)
                state = [part[len(finals)] for part in initial]
                outputs, *final = recurrent(name, x, state, weights, suffix.endswith("reverse"))
                directions.append(outputs)
                finals.append(final)
            x = cat(directions, -1) if self.bidirectional else directions[0]
        last = [stack(part) for part in zip(*finals, strict=True)]
        if input.ndim == 2:
            return x.squeeze(1), [part.squeeze(1) for part in last]
        return x.transpose(0, 1) if swapped else x, last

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


class LSTM(_Recurrent):
    """Layers of long short-term memory: `output, (h_n, c_n) = lstm(input, (h_0, c_0))`.

    The input is (seq, batch, input_size), or batch first, or without the batch. The states are (layers *
    directions, batch, hidden_size), and start at 0 by default. `dropout` acts between layers.
    """

    _gates = 4

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise ArgumentError("LSTM: the initial state must be a pair (h_0, c_0)")
        output, (hidden, memory) = self._run(
            input, hx, (self.proj_size or self.hidden_size, self.hidden_size)
        )
        return output, (hidden, memory)


class GRU(_Recurrent):
    """Layers of gated recurrent units: `output, h_n = gru(input, h_0)`. The shapes are those of `LSTM`."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, (hidden,) = self._run(input, None if hx is None else (hx,), (self.hidden_size,))
        return output, hidden
