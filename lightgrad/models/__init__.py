"""Architectures, and the files that they are kept in."""

from lightgrad.models._config import LlamaConfig
from lightgrad.models._llama import Llama
from lightgrad.models._streaming import stream_text
from lightgrad.models._tokenizer import ByteTokenizer, Tokenizer

__all__ = ["ByteTokenizer", "Llama", "LlamaConfig", "Tokenizer", "stream_text"]
