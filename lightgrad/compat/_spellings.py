"""Functions of `nn.functional` that `torch` itself has with other arguments. cuDNN's switch is a hint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from lightgrad import cuda
from lightgrad.nn import functional
from lightgrad.tensor import Tensor

Vector: TypeAlias = "Tensor | None"
has_cuda = cuda.is_available()  # here, so that only those who ask wait for CuPy


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return functional.dropout(input, p, train)


def dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    return functional.dropout(input, p, train, True)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return functional.embedding(indices, weight, padding, None, 2, scale_grad_by_freq, sparse)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Vector = None,
    bias: Vector = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return functional.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Vector = None,
    bias: Vector = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return functional.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    weight: Vector,
    bias: Vector,
    running_mean: Vector,
    running_var: Vector,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return functional.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    weight: Vector,
    bias: Vector,
    running_mean: Vector,
    running_var: Vector,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return functional.instance_norm(
        input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    )
