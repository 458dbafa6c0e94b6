"""Launches kernels/optimizer.cu."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Grid, Kernel, any_array, block_each, struct, threads_for
from lightgrad.cuda._steps import empty
from lightgrad.cuda._views import PACK_BYTES, View, ceil_div

TENSORS_PER_LAUNCH, RUNS_PER_LAUNCH = 48, 120  # as in the kernels
CHUNK_SIZE = 8192  # elements for one block
THREADS = 256

_TENSOR = struct("param grad exp_avg exp_avg_sq", "size first_chunk", "step_size rms_correction")
_adam = Kernel(
    "optimizer.cu",
    "adam",
    PACKS_OR_ELEMENTS,
    AdamTensors=_TENSOR * TENSORS_PER_LAUNCH,
    AdamSettings=struct(reals="grad_sign grad_decay param_scale beta1 beta2 eps"),
)
_RUNS = struct("data", "dtype size first_chunk") * RUNS_PER_LAUNCH
_sum_squares, _clip = (Kernel("optimizer.cu", name, [()], Runs=_RUNS) for name in ("sum_squares", "clip"))
_root_of_sum = Kernel("optimizer.cu", "root_of_sum", [()])

Entry = tuple[Any, int, Any]  # a tensor's size, between its fields that stand before and after it


def _launch_on_tables(launch: Any, entries: list[Entry], capacity: int, *arguments: Any) -> None:
    chunks = 0
    for start in range(0, len(entries), capacity):
        group, first, fields = entries[start : start + capacity], chunks, []
        for before, size, after in group:
            fields += [*before, size, chunks, *after]
            chunks += ceil_div(size, CHUNK_SIZE)
        fields += [0] * (len(fields) // len(group) * (capacity - len(group)))
        grid = Grid(chunks - first, threads_for(min(max(size for _, size, _ in group) // 4, THREADS)))
        launch(grid, fields, len(group), chunks - first, CHUNK_SIZE, *arguments)


def adam(arrays: list[View], rates: list[float], *settings: float) -> None:
    alike: dict[Any, list[Entry]] = defaultdict(list)
    for position, param in enumerate(arrays[::4]):
        addresses = [x.address for x in arrays[4 * position : 4 * position + 4]]
        aligned = not any(address % PACK_BYTES for address in addresses)
        variant = param.dtype, PACK_BYTES // param.dtype.itemsize if aligned else 1
        alike[variant].append((addresses, param.size, rates[2 * position : 2 * position + 2]))
    for variant, entries in alike.items():
        _launch_on_tables(_adam[variant], entries, TENSORS_PER_LAUNCH, settings)


def _launch_on_runs(kernel: Kernel, arrays: list[View], *arguments: Any) -> None:
    _launch_on_tables(kernel[()], [(any_array(x), x.size, ()) for x in arrays], RUNS_PER_LAUNCH, *arguments)


def joint_norm(norm: View, arrays: list[View]) -> None:
    sums = empty((sum(ceil_div(x.size, CHUNK_SIZE) for x in arrays),), dtypes.float64)
    _launch_on_runs(_sum_squares, arrays, sums)
    _root_of_sum[()](block_each(1, sums.size), norm, sums, sums.size)


def clip(arrays: list[View], norm: View, limit: float) -> None:
    _launch_on_runs(_clip, arrays, norm, limit)
