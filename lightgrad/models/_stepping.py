"""A decoder's layers for one new token, as a fixed list of kernel calls.

The weights of each layer push Python out of the processor's caches, so as ops the layers of a small model
take half as long again. Whatever has no call here goes on running as ops.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from lightgrad import nn
from lightgrad._core.factories import empty
from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.devices import NO_MODES, current_modes
from lightgrad._core.modules import global_hook_tables
from lightgrad._core.ops.decoding import Call, is_observed, run_calls
from lightgrad.models._attention import Cache
from lightgrad.models._config import GELU
from lightgrad.models._decoder import Attention, Decoder, DecoderLayer, FeedForward
from lightgrad.models._layers import Norm, Projection, TokenEmbedding
from lightgrad.models._quantized import QuantizedWeight, stacked
from lightgrad.ops.rope_tables import shared_table, spectrum_of
from lightgrad.tensor import Tensor

_KNOWN = {Decoder, DecoderLayer, Attention, FeedForward, Norm, Projection, TokenEmbedding, QuantizedWeight}
_ROOM = 256  # tokens at least, before the cache must grow again


class _NoCall(Exception):
    pass


class Stepper:
    """Continues a cache that the decoder has just extended. `last` is its result's last position."""

    def __init__(self, decoder: Decoder, kept: Cache, last: Tensor) -> None:
        self._decoder, self._cache, self._calls, self._x = decoder, kept, list[Call](), last.clone()
        self.end = kept.length + max(kept.length, _ROOM)
        self._dtype, self._wide = last.dtype, dtypes.promote_types(last.dtype, dtypes.float32)
        # All layers use the same memory, which so stays in cache.
        self._buffer = cache(lambda role, *shape, dtype=last.dtype: empty(shape, dtype=dtype, device="cpu"))
        try:
            self._plan()
        except _NoCall:
            self._calls.clear()

    def can_step(self) -> bool:
        return bool(self._calls) and current_modes() is NO_MODES and not is_observed()

    def step(self, ids: Tensor) -> Tensor:
        """The hidden states (batch, hidden_size) for ids (batch,). The next step overwrites them."""
        self._x.copy_(self._decoder.embed_tokens(ids))
        run_calls(self._calls, self._cache.length)
        self._cache.length += 1
        return self._hidden

    def _plan(self) -> None:
        x, config = self._x, self._decoder.config
        is_gemma = config.hidden_act == GELU or config.scales_embeddings or config.norms_outputs
        if is_gemma or not x.is_cpu or any(global_hook_tables()) or current_modes() is not NO_MODES:
            raise _NoCall
        for module in self._decoder.modules():
            is_changed = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
            if is_changed or type(module) not in (*_KNOWN, nn.ModuleList):
                raise _NoCall
            if type(module) is QuantizedWeight and x.dtype is not dtypes.float32:
                raise _NoCall
        spectrum = spectrum_of(config.head_dim, config.rope_theta, config.rope_scaling)
        table = shared_table(spectrum, self.end, x.dtype, x.device)
        layer: Any
        for layer in self._decoder.layers:
            attended = self._attend(layer.self_attn, self._norm("x", layer.input_layernorm, x), table)
            self._calls.append(Call("add", x, x, attended))
            normed = self._norm("x", layer.post_attention_layernorm, x)
            gate, up = self._project("gate", normed, layer.mlp.gate_proj, layer.mlp.up_proj)
            mixed = self._buffer("mixed", *gate.shape)
            if up.shape != gate.shape:
                raise _NoCall
            self._calls.append(Call("swiglu", mixed, gate, up))
            self._calls.append(Call("add", x, x, *self._project("update", mixed, layer.mlp.down_proj)))
        self._hidden = self._norm("x", self._decoder.norm, x)

    def _attend(self, layer: Attention, x: Tensor, table: Tensor | None) -> Tensor:
        config, heads = layer.config, (len(x), 1, -1, layer.config.head_dim)
        if table is None or (layer.training and config.attention_dropout):
            raise _NoCall
        q, k, v = self._project("heads", x, layer.q_proj, layer.k_proj, layer.v_proj)
        if config.norms_heads:
            q = self._norm("normed q", layer.q_norm, q.view(-1, config.head_dim))
            k = self._norm("normed k", layer.k_norm, k.view(-1, config.head_dim))
        q, k, v = q.view(heads), k.view(heads), v.view(heads)
        out, lse = self._buffer("out", *q.shape), self._buffer("lse", len(x), q.shape[2], 1, dtype=self._wide)
        operands = out, lse, q, k, v, table, *self._cache.reserve(layer.index, self.end)
        self._calls.append(Call("attention", *operands, factor=layer.scale, window=layer.window or 0))
        return self._project("update", out.view(len(x), -1), layer.o_proj)[0]

    def _norm(self, role: str, layer: Norm, x: Tensor) -> Tensor:
        out, inv_rms = self._buffer(role, *x.shape), self._buffer("rms", len(x), dtype=self._wide)
        weight = layer.weight.to(x.dtype).contiguous()
        if layer.eps is None:
            raise _NoCall
        self._calls.append(Call("rms_norm", out, inv_rms, x, weight, factor=layer.eps))
        return out

    def _project(self, role: str, x: Tensor, *layers: Projection) -> list[Tensor]:
        """Each layer's result. Threads meet after each product, so stacked weights share one."""
        weights: list[Any] = [layer.weight for layer in layers]
        if len(x) == 1 < len(layers) and all(type(weight) is QuantizedWeight for weight in weights):
            codes, scales = stacked([w.codes for w in weights]), stacked([w.scales for w in weights])
            sizes = [weight.shape[0] for weight in weights]
            if codes is not None and scales is not None and sum(sizes) == len(scales) * scales.shape[2]:
                whole = self._buffer(role, 1, sum(sizes))
                self._calls.append(Call("quantized_product", whole, x, codes, scales))
                return [self._finish(*pair, x) for pair in zip(whole.split(sizes, 1), layers, strict=True)]
        outputs = [self._buffer((role, i), len(x), weight.shape[0]) for i, weight in enumerate(weights)]
        for out, weight, layer in zip(outputs, weights, layers, strict=True):
            if type(weight) is QuantizedWeight:
                self._calls.append(Call("quantized_product", out, x, weight.codes, weight.scales))
            else:
                bias = None if layer.bias is None else layer.bias.to(x.dtype).expand_as(out[0]).contiguous()
                self._calls.append(Call("gemm", out, x, self._factor(weight), bias))
        return [self._finish(*pair, x) for pair in zip(outputs, layers, strict=True)]

    def _finish(self, out: Tensor, layer: Projection, x: Tensor) -> Tensor:
        """Adds what the product leaves out: a quantised layer's bias, and LoRA's update."""
        if layer.bias is not None and not isinstance(layer.weight, Tensor):
            self._calls.append(Call("add", out, out, layer.bias.to(x.dtype).expand_as(out)))
        if layer.lora_scale is not None:
            if layer.training and layer.lora_dropout:
                raise _NoCall
            low = self._buffer("low", len(x), len(layer.lora_A))
            self._calls.append(Call("gemm", low, x, self._factor(layer.lora_A), factor=layer.lora_scale))
            self._calls.append(Call("gemm", out, low, self._factor(layer.lora_B), adds=True))
        return out

    def _factor(self, weight: Tensor) -> Tensor:
        is_widened = self._dtype is dtypes.float32 and weight.dtype in dtypes.NARROW_FLOATS
        if type(weight) is not nn.Parameter or not (is_widened or weight.dtype is self._dtype):
            raise _NoCall
        return weight.T
