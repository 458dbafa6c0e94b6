"""The workloads. Each contender imports its library itself, in its own process."""

from benchmarks.rows import (
    busy,
    cuda_host,
    elementwise,
    fallback,
    footprint,
    large_inputs,
    llama,
    matmul,
    minilm,
    mlp,
    overhead,
    programs,
    quantized,
    rope,
    science,
    sweeps,
    vmap,
)

_MODULES = (
    programs,
    overhead,
    mlp,
    science,
    fallback,
    matmul,
    rope,
    elementwise,
    vmap,
    llama,
    quantized,
    minilm,
    large_inputs,
    busy,
    cuda_host,
    footprint,
    sweeps,
)
ROWS = {row.name: row for module in _MODULES for row in module.ROWS}
# These run only when named. Without AVX-512, PyTorch takes half an hour over the bfloat16 of the first two.
LONG_ROWS = ["matmul-bfloat16", "lora", *(row.name for row in sweeps.ROWS)]
