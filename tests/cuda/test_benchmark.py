"""The benchmarks' cases run and agree with PyTorch, at tiny sizes and with PyTorch on the CPU."""

import time

import pytest

from . import on_gpu

TINY = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}


def cases_of(dtype):
    from benchmarks import cuda

    sizes = cuda.Sizes(batch=2, seq=3, heads=2, kv_heads=1, head_dim=16, mlp=24, vocabulary=40)
    return cuda.Cases(sizes, dtype, lambda: [cuda.EAGER], "cpu")


def report(case):
    from benchmarks import cuda

    seconds = {case.calls[cuda.OURS]: 1e-3, case.calls[cuda.EAGER]: 3e-3}
    return cuda.measured(case, 2e3 * case.nbytes or 1, lambda call, _: seconds[call]).split()[-10::2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_kernels_agree_and_are_reported(dtype, torch):
    cases = cases_of(getattr(torch, dtype))
    fused = [report(case) for family in cases.fused for case in family()]
    assert fused == [["1000", "50%", "3.00x", "-", "missed"]] * 9
    assert [*map(report, cases.attention())] == [["1000", "-", "3.00x", "-", "open"]] * 2


def test_models_agree_and_are_reported(torch):
    pytest.importorskip("transformers")
    from benchmarks.rows.llama import SMALL

    cases = cases_of(torch.float32)
    (step,), (decoding,) = cases.step("", SMALL | TINY, 2, 5), cases.decoding("", SMALL | TINY, 2, 4)
    assert report(step)[0] == "1000" and report(decoding)[0] == "250"


def test_a_step_of_the_default_llama_takes_at_most_200_launches():
    from benchmarks.rows.cuda_host import launches_in_a_step

    assert 100 < launches_in_a_step() <= 200


def test_the_script_keeps_failures_for_the_end_and_stops_at_its_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(on_gpu, "GRACE_SECONDS", 0.1)
    stages, soon = on_gpu.Stages(tmp_path), time.monotonic() + 100
    assert stages.run("first", ["-c", "print('fine')"], soon) == ("fine\n", True)
    stages.run("second", ["-c", "print('noise\\nFAILED a test\\nnoise'); exit(1)"], soon)
    stubborn = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(1000)"
    assert not stages.run("third", ["-c", stubborn], time.monotonic() + 0.5)[1]
    headings = [line.partition(";")[0] for line in stages.failures[:3]]
    assert headings == ["== second failed", "FAILED a test", "== third ran out of time"]
