"""Rotary position embedding as a paired operation."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.ops.rope import Angles, rotate, rotate_into
from lightgrad.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from lightgrad.operations._base import BuildContext, OperationType, Shape
from lightgrad.operations._paired import PairedOperation
from lightgrad.ops.creation import arange
from lightgrad.ops.rope import checked_offset, checked_positions, checked_rotary_dim
from lightgrad.ops.rope_tables import spectrum_of, table_at
from lightgrad.tensor import Tensor

_Places: TypeAlias = "tuple[int, Tensor | None]"  # an offset, or 0 and a position for each token


def _rotate_into(q_out: Tensor, k_out: Tensor, q: Tensor, k: Tensor, angles: Angles, inverse: bool) -> None:
    if q_out is q and k_out is k and q._buffer is k._buffer:
        # Slices of one fused projection interleave. Together they would go through a temporary.
        for x in (q, k):
            no_heads = x[:, :, :0]
            rotate_into(x, no_heads, x, no_heads, angles, inverse)
    else:
        rotate_into(q_out, k_out, q, k, angles, inverse)


class RopeOp(PairedOperation):
    """`lightgrad.rope` for q (batch, seq, heads, head_dim) and k (batch, seq, kv_heads, head_dim).

    `build` makes the table for all `max_seq_len` positions, so `forward` and `backward` allocate nothing.

        op = RopeOp(head_dim=64, max_seq_len=2048)
        op.build(BuildContext(input_shape=q.shape))
        op.forward(q, k, q, k, offset=100)  # in place
    """

    operation_type = OperationType.ROPE
    keeps_activations = False
    works_in_place = True

    def __init__(
        self,
        head_dim: int,
        max_seq_len: int,
        *,
        device: Device | str = "cpu",
        dtype: dtypes.dtype | None = None,
        base: float = 10000.0,
        interleaved: bool = False,
        rotary_dim: int | None = None,
        scaling: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(device=device, dtype=dtype, name=name)
        self.head_dim, self.max_seq_len = operator.index(head_dim), operator.index(max_seq_len)
        if self.max_seq_len < 1:
            raise ArgumentError(f"{self.name}: max_seq_len must be positive, got {max_seq_len}")
        self._spectrum = spectrum_of(checked_rotary_dim(self.head_dim, rotary_dim), base, scaling)
        self._interleaved = interleaved

    def build(self, context: BuildContext) -> None:
        """Prepares for a q of up to `context.input_shape`."""
        shape = self._checked_context(context).input_shape
        if len(shape) != 4 or shape[3] != self.head_dim:
            raise ShapeError(f"{self.name}: q must be (batch, seq, heads, {self.head_dim}), got {shape}")
        self._check_range(0, shape[1])
        self._table = table_at(self._spectrum, arange(self.max_seq_len), self.dtype).to(self.device)
        self._latest: _Places = 0, None
        super().build(context)

    def output_shapes(self, shape_a: Shape, shape_b: Shape) -> tuple[Shape, Shape]:
        if shape_a[2] != self.input_shape[2]:
            raise ShapeError(f"{self.name}: q {shape_a} must have the heads of {self.input_shape}")
        if len(shape_b) != 4 or shape_b[:2] != shape_a[:2] or shape_b[3] != self.head_dim:
            raise ShapeError(f"{self.name}: k {shape_b} may differ from q {shape_a} only in its heads")
        return shape_a, shape_b

    def forward(
        self,
        in_a: Tensor,
        in_b: Tensor,
        out_a: Tensor,
        out_b: Tensor,
        offset: int = 0,
        *,
        positions: Tensor | None = None,
    ) -> None:
        """Rotates q and k, whose token s is at `offset + s` or at `positions`. The outputs may be q and k."""
        self._latest = self._places(in_a, offset, positions)
        _rotate_into(out_a, out_b, in_a, in_b, self._angles(self._latest), inverse=False)

    def backward(
        self,
        grad_out_a: Tensor,
        grad_out_b: Tensor,
        grad_in_a: Tensor,
        grad_in_b: Tensor,
        offset: int | None = None,
    ) -> None:
        """Rotates the gradients back, by the positions of the latest call unless given an `offset`."""
        angles = self._angles(self._latest if offset is None else self._places(grad_out_a, offset, None))
        _rotate_into(grad_in_a, grad_in_b, grad_out_a, grad_out_b, angles, inverse=True)

    def __call__(  # type: ignore[override]
        self, in_a: Tensor, in_b: Tensor, offset: int = 0, *, positions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Rotates into new tensors. The entry has its own positions, and derivatives of any order."""
        cls = type(self)
        if cls.__call__ is RopeOp.__call__ and (cls.forward, cls.backward) != (
            RopeOp.forward,
            RopeOp.backward,
        ):
            raise UnsupportedError(
                f"{self.name}: calling a RopeOp records the rotation itself, and would skip the overridden "
                f"forward or backward; override __call__ as well"
            )
        self._checked_output_shapes({"in_a": in_a, "in_b": in_b})
        self._latest = self._places(in_a, offset, positions)
        return rotate(in_a, in_b, self._angles(self._latest))

    def _angles(self, places: _Places) -> Angles:
        offset, rows = places
        return Angles(self._table, rows, offset, self._interleaved)

    def _places(self, q: Tensor, offset: int, positions: Tensor | None) -> _Places:
        batch, seq = q.shape[:2]
        offset = checked_offset(offset)
        if positions is None:
            self._check_range(offset, seq)
            return offset, None
        rows = checked_positions(positions, offset, batch, seq)
        if rows.numel() and rows.is_cpu:  # the GPU's kernel checks its own, and the host need not wait
            self._check_range(int(rows.amax()), 1)
        return 0, rows.to(self.device, copy=True).expand(batch, seq)

    def _check_range(self, first: int, count: int) -> None:
        if first + count > self.max_seq_len:
            raise OutOfRangeError(
                f"{self.name}: position {first + count - 1} is past max_seq_len={self.max_seq_len}"
            )
