"""The workloads. Each contender imports its library itself, in its own process."""

from benchmarks.rows import (
    busy,
    cuda_host,
    elementwise,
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
SWEEPS = [row.name for row in sweeps.ROWS]  # these run only when named
