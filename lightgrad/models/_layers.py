"""The layers that hold a model's weights. Each computes in its input's dtype, whatever its weights' is.

Their weights start as shapes without memory, and the model draws or loads every one. So a folder is checked
against its config before anything is allocated, and no weight is ever held twice.
"""

from __future__ import annotations

import math

from lightgrad import nn
from lightgrad._core.factories import empty, zeros
from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.matmul import widening_linear
from lightgrad.models._quantized import QuantizedWeight
from lightgrad.nn.functional import dropout, linear, rms_norm
from lightgrad.ops.basics import widened
from lightgrad.tensor import Tensor


def _unfilled(*shape: int, dtype: dtypes.dtype | None = None) -> nn.Parameter:
    return nn.Parameter(zeros((), dtype=dtype).expand(*shape))


class Projection(nn.Linear):
    """A Linear that can take a low-rank update: its weight is then `weight + scale * lora_B @ lora_A`."""

    def __init__(self, in_features: int, out_features: int, bias: bool) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = in_features, out_features
        self.weight = _unfilled(out_features, in_features)
        self.register_parameter("bias", _unfilled(out_features) if bias else None)
        self.lora_scale: float | None = None
        self.lora_dropout = 0.0

    def add_lora(self, rank: int, scale: float, dropout: float) -> None:
        dtype = dtypes.float64 if self.weight.dtype is dtypes.float64 else dtypes.float32
        self.lora_A = _unfilled(rank, self.in_features, dtype=dtype)
        self.lora_B = _unfilled(self.out_features, rank, dtype=dtype)
        self.lora_scale, self.lora_dropout = scale, dropout

    def draw_lora(self) -> None:
        """The update starts at zero, from the values that the PEFT library starts with."""
        bound = 1 / math.sqrt(self.in_features)
        down = empty(self.lora_A.shape, dtype=self.lora_A.dtype).uniform_(-bound, bound)
        self.lora_A.data = down.to(self.weight.device)
        self.lora_B.data = self.lora_A.new_zeros(self.lora_B.shape)

    def merged_weight(self) -> Tensor:
        """The weight with its update, which is too small to survive rounding to 16 bits."""
        if self.lora_scale is None:
            return self.weight
        return self.update().add_(self.weight)

    def update(self) -> Tensor:
        return (widened(self.lora_B) @ widened(self.lora_A)).mul_(self.lora_scale or 0.0)

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor | QuantizedWeight = self.weight
        if isinstance(weight, QuantizedWeight):
            output = weight.multiply(input)
            if (bias := self.bias) is not None:
                output = output + bias.to(input.dtype)
        else:
            output = _linear(input, weight, self.bias)
        if self.lora_scale is None:
            return output
        if self.lora_dropout and self.training:
            input = dropout(input, self.lora_dropout)
        return output + _linear(_linear(input, self.lora_A) * self.lora_scale, self.lora_B)


def operand_for(input: Tensor, weight: Tensor) -> Tensor:
    """The weight in a dtype that a product with `input` takes. It widens 16-bit floats as it reads them."""
    is_widened = input.dtype is dtypes.float32 and weight.dtype in dtypes.NARROW_FLOATS
    return weight if is_widened else weight.to(input.dtype)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dtype is input.dtype:
        return linear(input, weight, bias)
    return widening_linear(input, operand_for(input, weight), None if bias is None else bias.to(input.dtype))


class TokenEmbedding(nn.Embedding):
    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None) -> None:
        super().__init__(num_embeddings, 0, padding_idx)
        self.embedding_dim = embedding_dim
        self.weight = _unfilled(num_embeddings, embedding_dim)

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor | QuantizedWeight = self.weight
        if isinstance(weight, QuantizedWeight):
            return weight.dequantize(input).to(weight.dtype)
        return super().forward(input)


class Norm(nn.RMSNorm):
    weight: nn.Parameter

    def __init__(self, size: int, eps: float) -> None:
        super().__init__(size, eps, elementwise_affine=False)
        self.elementwise_affine = True
        self.weight = _unfilled(size)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight if self.weight.dtype is input.dtype else self.weight.to(input.dtype)
        return rms_norm(input, self.normalized_shape, weight, self.eps)


class OffsetNorm(Norm):
    """Gemma's, which multiplies by 1 + weight. In 16 bits that sum would lose most of the weight."""

    def forward(self, input: Tensor) -> Tensor:
        wide = widened(input)
        return rms_norm(wide, self.normalized_shape, self.weight.to(wide.dtype) + 1, self.eps).to(input.dtype)
