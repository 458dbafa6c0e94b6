"""The layers of Llama. Attribute names are Hugging Face's, because they are the names of the weights."""

from __future__ import annotations

from lightgrad import nn
from lightgrad._core.factories import empty
from lightgrad._core.kernels import dtypes
from lightgrad.errors import ShapeError
from lightgrad.models._config import LlamaConfig
from lightgrad.models._layers import Norm, Projection, TokenEmbedding
from lightgrad.nn.functional import scaled_dot_product_attention, swiglu
from lightgrad.ops.creation import arange
from lightgrad.ops.rope import rope
from lightgrad.tensor import Tensor
from lightgrad.utils.checkpoint import checkpoint


class LayerCache:
    """One layer's keys and values so far, each (batch, seq, kv_heads, head_dim), with room to grow."""

    def __init__(self) -> None:
        self.length = 0
        self._stores: list[Tensor] = []

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Appends new positions, and returns all of them."""
        start, end = self.length, self.length + keys.shape[1]
        if not self._stores:
            self._stores = [keys[:, :0], values[:, :0]]
        batch, capacity = self._stores[0].shape[:2]
        if keys.shape[0] != batch:
            raise ShapeError(f"Llama: the cache holds a batch of {batch}, got a batch of {keys.shape[0]}")
        if end > capacity:
            self._stores = [self._grown(store, 2 * end) for store in self._stores]
        all_keys, all_values = self._stores
        all_keys[:, start:end] = keys
        all_values[:, start:end] = values
        self.length = end
        return all_keys[:, :end], all_values[:, :end]

    def _grown(self, store: Tensor, capacity: int) -> Tensor:
        batch, _, heads, head_dim = store.shape
        grown = empty(batch, capacity, heads, head_dim, dtype=store.dtype, device=store.device)
        grown[:, : self.length] = store[:, : self.length]
        return grown


class Attention(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config = config
        query_size = config.num_attention_heads * config.head_dim
        key_size = config.num_key_value_heads * config.head_dim
        self.q_proj = Projection(config.hidden_size, query_size, config.attention_bias)
        self.k_proj = Projection(config.hidden_size, key_size, config.attention_bias)
        self.v_proj = Projection(config.hidden_size, key_size, config.attention_bias)
        self.o_proj = Projection(query_size, config.hidden_size, config.attention_bias)

    def forward(self, x: Tensor, cache: LayerCache | None) -> Tensor:
        config = self.config
        batch, seq, _ = x.shape
        heads, kv_heads, head_dim = config.num_attention_heads, config.num_key_value_heads, config.head_dim
        past = 0 if cache is None else cache.length

        q = self.q_proj(x).view(batch, seq, heads, head_dim)
        k = self.k_proj(x).view(batch, seq, kv_heads, head_dim)
        v = self.v_proj(x).view(batch, seq, kv_heads, head_dim)
        q, k = rope(q, k, offset=past, base=config.rope_theta, scaling=config.rope_scaling)
        if cache is not None:
            k, v = cache.extend(k, v)

        # is_causal pairs the first query with the first key, which is wrong once keys are cached.
        mask = None
        if past and seq > 1:
            positions = arange(past + seq, device=x.device)
            mask = positions <= positions[past:, None]
        mixed = scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            mask,
            dropout_p=(self.training and config.attention_dropout) or 0.0,
            is_causal=past == 0,
            enable_gqa=True,
        )
        output: Tensor = self.o_proj(mixed.transpose(1, 2).reshape(batch, seq, heads * head_dim))
        return output


class FeedForward(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.gate_proj = Projection(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.up_proj = Projection(config.hidden_size, config.intermediate_size, config.mlp_bias)
        self.down_proj = Projection(config.intermediate_size, config.hidden_size, config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down_proj(swiglu(self.gate_proj(x), self.up_proj(x)))
        return output


class DecoderLayer(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.self_attn = Attention(config)
        self.mlp = FeedForward(config)
        self.input_layernorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = Norm(config.hidden_size, config.rms_norm_eps)

    def forward(self, x: Tensor, cache: LayerCache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cache)
        output: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return output


class Decoder(nn.Module):
    """From token ids (batch, seq) to hidden states (batch, seq, hidden_size)."""

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.embed_tokens = TokenEmbedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = Norm(config.hidden_size, config.rms_norm_eps)
        self.gradient_checkpointing = False

    def forward(
        self, input_ids: Tensor, cache: list[LayerCache] | None = None, dtype: dtypes.dtype | None = None
    ) -> Tensor:
        """Every layer computes in the dtype of its input, which is `dtype` or else the embedding's."""
        x = self.embed_tokens(input_ids).to(dtype)
        for index, layer in enumerate(self.layers):
            if cache is not None:
                x = layer(x, cache[index])
            elif self.gradient_checkpointing:
                x = checkpoint(layer, x, None)
            else:
                x = layer(x, None)
        hidden: Tensor = self.norm(x)
        return hidden
