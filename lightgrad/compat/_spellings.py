"""What `torch` also has under other names or with other arguments. cuDNN's switch is a hint."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lightgrad import cuda
from lightgrad._core.interop import from_numpy
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.autograd import enable_grad, grad
from lightgrad.nn import functional
from lightgrad.nn.utils.weight_norm import lengths_of, with_lengths
from lightgrad.storage import TypedStorage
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


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    return functional.grid_sample(
        input, grid, mode, ("zeros", "border", "reflection")[padding_mode], align_corners
    )


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    return functional.pad(input, pad, value=value)


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    if pow == 2:
        return lengths_of(v, dim)
    return lengths_of(v.abs() ** (pow / 2), dim) ** (2 / pow)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return with_lengths(v, g, dim)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def _convolution_gradient(
    place: int, input: Any, weight: Any, grad_output: Tensor, *arguments: Any, **options: Any
) -> Tensor:
    """For `nn.grad`. The operand at `place` is only a size: its values do not matter."""
    operands, is_recorded = [input, weight], is_grad_enabled()
    operands[place] = grad_output.new_zeros(operands[place]).requires_grad_()
    with enable_grad():
        result = getattr(functional, f"conv{grad_output.ndim - 2}d")(*operands, None, *arguments, **options)
    is_recorded &= grad_output.requires_grad or operands[1 - place].requires_grad
    found: Tensor = grad(result, operands[place], grad_output, create_graph=is_recorded)[0]
    return found


def conv_input(input_size: Sequence[int], weight: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return _convolution_gradient(0, input_size, weight, *arguments, **options)


def conv_weight(input: Tensor, weight_size: Sequence[int], *arguments: Any, **options: Any) -> Tensor:
    return _convolution_gradient(1, input, weight_size, *arguments, **options)


for _name in (f"{kind}max_pool{n}d" for kind in ("", "adaptive_") for n in "123"):
    globals()[f"{_name}_with_indices"] = partial(getattr(functional, _name), return_indices=True)


class ByteStorage(TypedStorage):
    """Older programs turn bytes into a tensor by `ByteTensor(ByteStorage.from_buffer(data))`."""

    @classmethod
    def from_buffer(cls, buffer: Any) -> ByteStorage:
        return cls._over(from_numpy(np.frombuffer(buffer, np.uint8).copy()))
