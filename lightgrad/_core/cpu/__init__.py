"""The CPU kernels. Importing a module enters its kernels in the table of the CPU device."""

from lightgrad._core.cpu import (
    attention,
    elementwise,
    embedding,
    loss,
    matmul,
    norms,
    optimizer,
    reduce,
    rope,
    softmax,
    swiglu,
)

__all__ = [
    "attention",
    "elementwise",
    "embedding",
    "loss",
    "matmul",
    "norms",
    "optimizer",
    "reduce",
    "rope",
    "softmax",
    "swiglu",
]
