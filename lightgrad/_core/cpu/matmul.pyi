"""GEMM: carries out the plan that matmul_plan makes."""
