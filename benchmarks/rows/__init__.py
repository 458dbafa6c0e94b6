"""The workloads. Each contender imports its library itself, in its own process."""

from benchmarks.rows import busy, elementwise, footprint, llama, matmul, mlp, overhead, rope

ROWS = {
    row.name: row
    for module in (overhead, mlp, matmul, rope, elementwise, llama, busy, footprint)
    for row in module.ROWS
}
