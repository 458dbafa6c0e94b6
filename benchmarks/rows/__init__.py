"""The workloads. Each contender imports its library itself, in its own process."""

from benchmarks.rows import busy, elementwise, footprint, llama, matmul, mlp, overhead, programs, rope, sweeps

ROWS = {
    row.name: row
    for module in (programs, overhead, mlp, matmul, rope, elementwise, llama, busy, footprint, sweeps)
    for row in module.ROWS
}
SWEEPS = [row.name for row in sweeps.ROWS]  # these run only when named
