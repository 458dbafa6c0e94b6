"""The Transformer of "Attention Is All You Need", and its parts."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from lightgrad._core.factories import full
from lightgrad._core.tape.threads import is_grad_enabled
from lightgrad.errors import ArgumentError
from lightgrad.nn import init
from lightgrad.nn._activations import GELU, ReLU
from lightgrad.nn._attention import MultiheadAttention
from lightgrad.nn._containers import ModuleList
from lightgrad.nn._factory import Device, DType
from lightgrad.nn._layers import Dropout, Linear
from lightgrad.nn._module import Module
from lightgrad.nn._normalization import LayerNorm
from lightgrad.nn.functional import gelu, relu
from lightgrad.nn.functional._attention import additive_mask
from lightgrad.tensor import Tensor

Mask: TypeAlias = Tensor | None
Activation: TypeAlias = str | Callable[[Tensor], Tensor]


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise ArgumentError(f"Transformer: activation must be 'relu', 'gelu' or callable, got {activation!r}")
    return relu if activation == "relu" else gelu


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _causal_mask(sz: int, device: Device = None, dtype: DType = None) -> Tensor:
    """(sz, sz): -inf where a key comes after the query, and 0 elsewhere."""
    return full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)


def _is_causal(mask: Mask, promised: bool | None) -> bool:
    """Looks at the mask if nothing is promised, since the causal kernel does half the work."""
    if promised is not None or mask is None or mask.requires_grad or mask.device.type != "cpu":
        return bool(promised)
    return mask.ndim == 2 and mask.equal(_causal_mask(len(mask), mask.device).to(mask.dtype))


class _Layer(Module):
    """Attention blocks and then a feed-forward block, each with a residual connection and a norm."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention
    multihead_attn: MultiheadAttention
    norm1: Module
    norm2: Module
    norm3: Module
    dropout1: Module
    dropout2: Module
    dropout3: Module

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            setattr(
                self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: Any) -> Any:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Any:
        last_dropout = self.dropout2 if len(self._attentions) == 1 else self.dropout3
        return last_dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))


def _attend(attention: Module, x: Tensor, source: Tensor, mask: Mask, padding: Mask, is_causal: bool) -> Any:
    options = {"attn_mask": mask, "key_padding_mask": padding, "need_weights": False, "is_causal": is_causal}
    return attention(x, source, source, **options)[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block. Shapes and masks are those of `MultiheadAttention`."""

    _attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Any:
        x = self._residual(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask, is_causal)
        return self._residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward block."""

    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        x = self._residual(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(x, self.norm2, self._mha_block, memory, *masks)
        return self._residual(x, self.norm3, self._ff_block)


def _pytorch_would_nest(layer: Module) -> bool:
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first:
        return False
    attention, activation = layer.self_attn, layer.activation
    return (
        getattr(attention, "batch_first", False)
        and getattr(attention, "in_proj_bias", None) is not None
        and attention.num_heads % 2 == 0
        and (activation in (relu, gelu) or isinstance(activation, ReLU | GELU))
    )


class TransformerEncoder(Module):
    """Copies of `encoder_layer` in turn, and then `norm`.

    In inference PyTorch may leave padding out, as a nested tensor, and then gives zeros there. So does this.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(encoder_layer, num_layers), num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _pytorch_would_nest(encoder_layer)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        mask = additive_mask("TransformerEncoder", "mask", mask, src)
        padding = additive_mask("TransformerEncoder", "src_key_padding_mask", src_key_padding_mask, src)
        x, is_causal = src, _is_causal(mask, is_causal)
        for layer in self.layers:
            x = layer(x, src_mask=mask, src_key_padding_mask=padding, is_causal=is_causal)
        if padding is not None and mask is None and self._drops_padding(src):
            hidden = padding != 0
            is_at_the_ends = (hidden[:, :-1] <= hidden[:, 1:]).all()
            x = x.masked_fill((hidden & is_at_the_ends).unsqueeze(-1), 0)
        return x if self.norm is None else self.norm(x)

    def _drops_padding(self, src: Tensor) -> bool:
        if not self.use_nested_tensor or src.ndim != 3 or self.layers[0].training:
            return False
        return not (is_grad_enabled() and any(x.requires_grad for x in (src, *self.layers[0].parameters())))


class TransformerDecoder(Module):
    """Copies of `decoder_layer` in turn, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(decoder_layer, num_layers), num_layers, norm
        if isinstance(decoder_layer, TransformerDecoderLayer) and "activation" in decoder_layer._modules:
            # PyTorch's copies lose such an activation, so the weights that it has trained expect relu.
            message = "TransformerDecoder: as in PyTorch, an activation that is a Module is replaced by relu"
            warnings.warn(f"{message}; pass a function", stacklevel=2)
            for layer in self.layers:
                vars(layer)["activation"] = relu

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x, tgt_is_causal = tgt, _is_causal(tgt_mask, tgt_is_causal)
        for layer in self.layers:
            x = layer(
                x,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=tgt_is_causal,
                memory_is_causal=memory_is_causal,
            )
        return x if self.norm is None else self.norm(x)


class Transformer(Module):
    """An encoder and a decoder, from `src` and `tgt` of `d_model` features to the shape of `tgt`."""

    generate_square_subsequent_mask = staticmethod(_causal_mask)

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        sizes = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first

        def made(stack: Any, layer: type[_Layer], count: int) -> Any:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return stack(layer(*sizes, bias, device, dtype), count, norm)

        if custom_encoder is None:
            custom_encoder = made(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = made(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
