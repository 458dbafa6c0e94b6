"""Complete models."""

from lightgrad.models._config import LlamaConfig
from lightgrad.models._llama import Llama

__all__ = ["Llama", "LlamaConfig"]
