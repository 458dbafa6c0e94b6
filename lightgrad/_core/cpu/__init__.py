"""The CPU kernels. Importing a module enters its kernels in the table of the CPU device."""

# ruff: noqa: F401
from lightgrad._core.cpu import (
    attention,
    conv,
    elementwise,
    index,
    linalg,
    loss,
    matmul,
    norm,
    norm_channels,
    optimizer,
    pooling,
    quantized,
    random,
    rectify,
    recurrent,
    reduce,
    rope,
    scan,
    softmax,
    sort,
    swiglu,
)
