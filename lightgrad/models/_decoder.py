"""The layers of every family. Attribute names are Hugging Face's, because they name the weights."""

from __future__ import annotations

from typing import cast

from lightgrad import nn
from lightgrad._core.kernels import dtypes
from lightgrad.models._attention import Cache, Layout
from lightgrad.models._config import GELU, ModelConfig
from lightgrad.models._layers import Norm, OffsetNorm, Projection, TokenEmbedding
from lightgrad.models._quantized import recomputed
from lightgrad.nn.functional import gelu, swiglu
from lightgrad.ops.rope import rope
from lightgrad.tensor import Tensor
from lightgrad.utils.checkpoint import checkpoint


def _norm(config: ModelConfig, size: int | None = None) -> Norm:
    return (OffsetNorm if config.offsets_norms else Norm)(size or config.hidden_size, config.rms_norm_eps)


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        self.config, self.index, self.window = config, index, config.window_of(index)
        self.scale = (config.query_pre_attn_scalar or config.head_dim) ** -0.5
        query_size = config.num_attention_heads * config.head_dim
        key_size = config.num_key_value_heads * config.head_dim
        has_bias = config.attention_bias or config.qkv_bias
        self.q_proj = Projection(config.hidden_size, query_size, has_bias)
        self.k_proj = Projection(config.hidden_size, key_size, has_bias)
        self.v_proj = Projection(config.hidden_size, key_size, has_bias)
        self.o_proj = Projection(query_size, config.hidden_size, config.attention_bias)
        if config.norms_heads:
            self.q_norm = _norm(config, config.head_dim)
            self.k_norm = _norm(config, config.head_dim)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        config = self.config
        batch, seq, _ = x.shape
        heads, kv_heads, head_dim = config.num_attention_heads, config.num_key_value_heads, config.head_dim
        q = self.q_proj(x).view(batch, seq, heads, head_dim)
        k = self.k_proj(x).view(batch, seq, kv_heads, head_dim)
        v = self.v_proj(x).view(batch, seq, kv_heads, head_dim)
        if config.norms_heads:
            q, k = self.q_norm(q), self.k_norm(k)

        base, scaling = config.rope_theta, config.rope_scaling
        if self.window and config.rope_local_base_freq:
            base, scaling = config.rope_local_base_freq, None
        offset = layout.past if layout.positions is None else 0
        q, k = rope(q, k, offset=offset, positions=layout.positions, base=base, scaling=scaling)
        if layout.cache is not None:
            k, v = layout.cache.extended(self.index, k, v)
        p = (self.training and config.attention_dropout) or 0.0
        output: Tensor = self.o_proj(layout.attend(q, k, v, self.window, self.scale, p))
        return output


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.is_gelu = config.hidden_act == GELU
        self.gate_proj = Projection(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.up_proj = Projection(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.down_proj = Projection(config.intermediate_size, config.hidden_size, config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_proj(x), self.up_proj(x)
        mixed = self._mixed(gate, up)
        # Weights are quantised for want of memory, and this is the largest activation that LoRA keeps.
        if mixed.requires_grad and not isinstance(self.down_proj.weight, Tensor):
            with recomputed(mixed, self._mixed, gate, up):
                return cast("Tensor", self.down_proj(mixed))
        return cast("Tensor", self.down_proj(mixed))

    def _mixed(self, gate: Tensor, up: Tensor) -> Tensor:
        mixed: Tensor = gelu(gate, approximate="tanh") * up if self.is_gelu else swiglu(gate, up)
        return mixed


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, index)
        self.mlp = FeedForward(config)
        self.input_layernorm = _norm(config)
        self.post_attention_layernorm = _norm(config)
        self.norms_outputs = config.norms_outputs
        if config.norms_outputs:
            self.pre_feedforward_layernorm = _norm(config)
            self.post_feedforward_layernorm = _norm(config)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), layout)
        if self.norms_outputs:
            x = x + self.post_attention_layernorm(attended)
            fed = self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        else:
            x = x + attended
            fed = self.mlp(self.post_attention_layernorm(x))
        output: Tensor = x + fed
        return output


class Decoder(nn.Module):
    """From token ids (batch, seq) to hidden states (batch, seq, hidden_size)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = TokenEmbedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.layers = nn.ModuleList(DecoderLayer(config, index) for index in range(config.num_hidden_layers))
        self.norm = _norm(config)
        self.windows = set(map(config.window_of, range(config.num_hidden_layers)))
        self.gradient_checkpointing = False

    def forward(
        self,
        input_ids: Tensor,
        cache: Cache | None = None,
        dtype: dtypes.dtype | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """Every layer computes in the dtype of its input, which is `dtype` or else the embedding's."""
        config = self.config
        layout = Layout(
            input_ids, attention_mask, position_ids, cache, self.windows, config.attn_logit_softcapping
        )
        x = self.embed_tokens(input_ids).to(dtype)
        if config.scales_embeddings:
            x = x * x.new_full((), config.hidden_size**0.5)  # rounded to the dtype, as in training
        for layer in self.layers:
            x = (
                checkpoint(layer, x, layout)
                if self.gradient_checkpointing and cache is None
                else layer(x, layout)
            )
        if cache is not None:
            cache.length += input_ids.shape[1]
        hidden: Tensor = self.norm(x)
        return hidden
