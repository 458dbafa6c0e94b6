from __future__ import annotations

from functools import cached_property

from lightgrad.errors import ShapeError
from lightgrad.nn import init
from lightgrad.nn._factory import Device, DType, new_parameter
from lightgrad.nn._layers import Linear
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter
from lightgrad.nn.functional import multi_head_attention_forward
from lightgrad.nn.functional._checks import expect_probability
from lightgrad.tensor import Tensor

_NAME = "MultiheadAttention"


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

        packed = self._qkv_same_embed_dim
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

    @cached_property
    def _qkv_same_embed_dim(self) -> bool:
        return self.kdim == self.vdim == self.embed_dim

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, *self._separate_weights())),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _separate_weights(self) -> tuple[Parameter | None, Parameter | None, Parameter | None]:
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
        return multi_head_attention_forward(
            query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias,
            self.bias_k, self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight,
            self.out_proj.bias, self.training, key_padding_mask, need_weights, attn_mask,
            not self._qkv_same_embed_dim, *self._separate_weights(), None, None, average_attn_weights,
            is_causal, batch_first=self.batch_first,
        )  # fmt: skip
