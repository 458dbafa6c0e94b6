"""Launches kernels/optimizer.cu."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Grid, Kernel, any_array, block_each, struct, threads_for
from lightgrad.cuda._memory import empty
from lightgrad.cuda._views import PACK_BYTES, DType, View, ceil_div

TENSORS_PER_LAUNCH, RUNS_PER_LAUNCH = 48, 120  # as in the kernels
CHUNK_SIZE = 8192  # elements for one block
THREADS = 256

_TENSOR = struct("param grad exp_avg exp_avg_sq", "size first_chunk", "step_size rms_correction")
_adam = Kernel(
    "optimizer.cu",
    "adam",
    PACKS_OR_ELEMENTS,
    AdamTensors=np.dtype([("at", _TENSOR, TENSORS_PER_LAUNCH)]),
    AdamSettings=struct(reals="grad_sign grad_decay param_scale beta1 beta2 eps"),
)
_RUN = struct("data", "dtype size first_chunk")
_sum_squares, _clip = (
    Kernel("optimizer.cu", name, [()], Runs=np.dtype([("at", _RUN, RUNS_PER_LAUNCH)]))
    for name in ("sum_squares", "clip")
)
_root_of_sum = Kernel("optimizer.cu", "root_of_sum", [()])


class AdamTensor(NamedTuple):
    addresses: tuple[int, int, int, int]  # of the parameter, its gradient, exp_avg and exp_avg_sq
    size: int
    dtype: DType
    step: float


class AdamSettings(NamedTuple):
    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    decoupled: bool
    maximize: bool


def _update(tensors: list[AdamTensor], settings: AdamSettings, dtype: DType, lanes: int) -> None:
    table = np.zeros(TENSORS_PER_LAUNCH, _TENSOR)
    chunks = 0
    for position, tensor in enumerate(tensors):
        step_size = settings.lr / (1 - settings.beta1**tensor.step)
        rms_correction = 1 / math.sqrt(1 - settings.beta2**tensor.step)
        table[position] = (*tensor.addresses, tensor.size, chunks, step_size, rms_correction)
        chunks += ceil_div(tensor.size, CHUNK_SIZE)
    grad_sign = -1 if settings.maximize else 1
    grad_decay = 0 if settings.decoupled else settings.weight_decay
    param_scale = 1 - settings.lr * settings.weight_decay if settings.decoupled else 1
    factors = (grad_sign, grad_decay, param_scale, settings.beta1, settings.beta2, settings.eps)
    _adam[dtype, lanes](Grid(chunks, THREADS), (table,), len(tensors), chunks, CHUNK_SIZE, factors)


def adam(tensors: list[AdamTensor], settings: AdamSettings) -> None:
    alike = defaultdict(list)
    for tensor in tensors:
        aligned = not any(address % PACK_BYTES for address in tensor.addresses)
        alike[tensor.dtype, PACK_BYTES // tensor.dtype.itemsize if aligned else 1].append(tensor)
    for (dtype, lanes), group in alike.items():
        for start in range(0, len(group), TENSORS_PER_LAUNCH):
            _update(group[start : start + TENSORS_PER_LAUNCH], settings, dtype, lanes)


def _launch_on_runs(kernel: Kernel, arrays: list[View], *arguments: object) -> None:
    chunks = 0
    for start in range(0, len(arrays), RUNS_PER_LAUNCH):
        first, table = chunks, np.zeros(RUNS_PER_LAUNCH, _RUN)
        for position, x in enumerate(group := arrays[start : start + RUNS_PER_LAUNCH]):
            table[position] = (*any_array(x), x.size, chunks)
            chunks += ceil_div(x.size, CHUNK_SIZE)
        grid = Grid(chunks - first, threads_for(ceil_div(max(x.size for x in group), 16), THREADS))
        kernel[()](grid, (table,), len(group), chunks - first, CHUNK_SIZE, *arguments)


def joint_norm(norm: View, arrays: list[View]) -> None:
    sums = empty((sum(ceil_div(x.size, CHUNK_SIZE) for x in arrays),), dtypes.float64)
    _launch_on_runs(_sum_squares, arrays, sums)
    _root_of_sum[()](block_each(1, sums.size), norm, sums, sums.size)


def clip(arrays: list[View], norm: View, limit: float) -> None:
    _launch_on_runs(_clip, arrays, norm, limit)
