"""Architectures, and the files that they are kept in."""

from lightgrad.models._attention import Cache
from lightgrad.models._chat_template import ChatTemplate
from lightgrad.models._config import (
    Gemma2Config,
    Gemma3TextConfig,
    GemmaConfig,
    LlamaConfig,
    MistralConfig,
    ModelConfig,
    Qwen2Config,
    Qwen3Config,
)
from lightgrad.models._gguf import export_gguf
from lightgrad.models._model import CausalLM, Llama, from_pretrained
from lightgrad.models._streaming import stream_text
from lightgrad.models._tokenizer import ByteTokenizer, Tokenizer

__all__ = [
    "ByteTokenizer",
    "Cache",
    "CausalLM",
    "ChatTemplate",
    "Gemma2Config",
    "Gemma3TextConfig",
    "GemmaConfig",
    "Llama",
    "LlamaConfig",
    "MistralConfig",
    "ModelConfig",
    "Qwen2Config",
    "Qwen3Config",
    "Tokenizer",
    "export_gguf",
    "from_pretrained",
    "stream_text",
]
