"""Launches kernels/optimizer.cu."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lightgrad.cuda._launch import PACKS_OR_ELEMENTS, Grid, Kernel, struct
from lightgrad.cuda._views import PACK_BYTES, DType, ceil_div

TENSORS_PER_LAUNCH = 48  # as in the kernel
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
