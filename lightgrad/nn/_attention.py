from __future__ import annotations

import math

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.composed import attention_weights
from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.nn import init
from lightgrad.nn._factory import Device, DType, new_parameter
from lightgrad.nn._layers import Linear
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import dropout, linear, pad, scaled_dot_product_attention
from lightgrad.nn.functional._checks import expect_probability, expect_shape
from lightgrad.ops.basics import expect_tensor
from lightgrad.tensor import Tensor

_NAME = "MultiheadAttention"


def _additive(role: str, mask: Tensor, like: Tensor) -> Tensor:
    """A mask as a term of the scores. Here, unlike in `scaled_dot_product_attention`, true means hidden."""
    if mask.dtype is dtypes.bool_:
        return like.new_zeros(()).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise DTypeError(f"{_NAME}: {role} must be bool or floating point, not {mask.dtype}")
    return mask


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the joined heads.

    Inputs are (seq, batch, features), or (batch, seq, features) with `batch_first`, or (seq, features).
    """

    in_proj_weight: Parameter | None
    q_proj_weight: Parameter | None
    k_proj_weight: Parameter | None
    v_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ShapeError(f"{_NAME}: embed_dim {embed_dim} does not divide into {num_heads} heads")
        expect_probability(_NAME, "dropout", dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout = dropout
        self.add_zero_attn = add_zero_attn
        self.batch_first = batch_first

        packed = self.kdim == self.vdim == embed_dim
        for name, shape, present in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), packed),
            ("q_proj_weight", (embed_dim, embed_dim), not packed),
            ("k_proj_weight", (embed_dim, self.kdim), not packed),
            ("v_proj_weight", (embed_dim, self.vdim), not packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, new_parameter(shape, device, dtype) if present else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, *self._separate_weights())),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _separate_weights(self) -> tuple[Parameter | None, ...]:
        return self.q_proj_weight, self.k_proj_weight, self.v_proj_weight

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, in the query's shape, and the weights (batch, queries, keys) or those of each head.

        `key_padding_mask` is (batch, keys), and `attn_mask` is (queries, keys) or (batch * heads, queries,
        keys). A bool mask hides where it is true, and a floating one is added. `is_causal` promises that
        `attn_mask` is the causal mask. Without `need_weights`, the fused kernel runs.
        """
        self._check_inputs(query, key, value)
        if is_causal and attn_mask is None:
            raise ArgumentError(f"{_NAME}: is_causal describes attn_mask, which must be given too")
        batched = query.ndim == 3
        q, k, v = map(self._split_heads, self._project(query, key, value))
        if key_padding_mask is not None:
            shape = (len(k), k.shape[2]) if batched else (k.shape[2],)
            expect_shape(_NAME, "key_padding_mask", key_padding_mask, shape)
        mask = self._merged_mask(attn_mask, key_padding_mask, q, k)
        given_keys = k.shape[2]
        k, v = self._with_extra_tokens(k, self.bias_k), self._with_extra_tokens(v, self.bias_v)
        if mask is not None and k.shape[2] > given_keys:
            mask = pad(mask, (0, k.shape[2] - given_keys))
        elif is_causal and key_padding_mask is None:
            mask = None
        causal = is_causal and mask is None

        p = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            weights = dropout(attention_weights(q, k, mask, self.head_dim**-0.5, causal), p).to(v.dtype)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            heads = scaled_dot_product_attention(q, k, v, mask, p, causal)
        tokens = heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)
        out = linear(tokens.reshape(query.shape), self.out_proj.weight, self.out_proj.bias)
        return out, weights if batched or weights is None else weights.squeeze(0)

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = (tuple(expect_tensor(_NAME, x).shape) for x in (query, key, value))
        batch_axis = 0 if self.batch_first else 1
        if not len(q) == len(k) == len(v) or len(q) not in (2, 3):
            cause = "all need 3 axes, or all 2"
        elif (q[-1], k[-1], v[-1]) != (self.embed_dim, self.kdim, self.vdim):
            cause = f"they need {self.embed_dim}, {self.kdim} and {self.vdim} features"
        elif k[:-1] != v[:-1] or (len(q) == 3 and q[batch_axis] != k[batch_axis]):
            cause = "all need one batch size, and key and value one length"
        else:
            return
        raise ShapeError(f"{_NAME}: query {q}, key {k} and value {v} do not fit: {cause}")

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        packed = self.in_proj_weight
        if packed is not None and query is key is value:
            return linear(query, packed, self.in_proj_bias).chunk(3, -1)
        weights = (
            [w for w in self._separate_weights() if w is not None] if packed is None else packed.chunk(3)
        )
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return tuple(map(linear, (query, key, value), weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """A view (batch, heads, seq, head_dim)."""
        if x.ndim == 2:
            x = x.unsqueeze(0)
        elif not self.batch_first:
            x = x.transpose(0, 1)
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).transpose(1, 2)

    def _with_extra_tokens(self, x: Tensor, learned: Tensor | None) -> Tensor:
        if learned is not None:
            token = learned.reshape(1, self.num_heads, 1, self.head_dim)
            x = cat([x, token.expand(len(x), -1, -1, -1)], 2)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _merged_mask(
        self, attn_mask: Tensor | None, padding_mask: Tensor | None, q: Tensor, k: Tensor
    ) -> Tensor | None:
        batch, heads, queries, keys = *q.shape[:3], k.shape[2]
        mask = None
        if attn_mask is not None:
            per_head = expect_tensor(_NAME, attn_mask).ndim == 3
            shape = (batch * heads, queries, keys) if per_head else (queries, keys)
            expect_shape(_NAME, "attn_mask", attn_mask, shape)
            mask = _additive("attn_mask", attn_mask, q)
            mask = mask.reshape(batch, heads, queries, keys) if per_head else mask
        if padding_mask is not None:
            padding = _additive("key_padding_mask", padding_mask, q).reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask
