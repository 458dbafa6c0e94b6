"""The benchmark's cases run and agree with PyTorch, at tiny sizes and with PyTorch on the CPU."""

import pytest


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_cases_agree_and_are_reported(dtype, torch):
    from benchmarks import cuda

    sizes = cuda.Sizes(batch=2, seq=3, heads=2, kv_heads=1, head_dim=16, mlp=24, vocabulary=40)
    cases = list(cuda.Cases(sizes, getattr(torch, dtype), lambda: [cuda.EAGER], "cpu"))
    assert len(cases) == 9
    for case in cases:
        seconds = {case.calls[cuda.OURS]: 1e-3, case.calls[cuda.EAGER]: 3e-3}
        line = cuda.measured(case, 2e3 * case.nbytes, seconds.get)
        assert line.split()[-5:] == ["1000", "50%", "3.00x", "-", "missed"]
