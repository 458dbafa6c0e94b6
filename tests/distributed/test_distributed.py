"""`lightgrad.distributed` and the train command on real MPI ranks."""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import distributed
from lightgrad.errors import ArgumentError, UnsupportedError
from tests.models.helpers import CHECKPOINT, contents, losses_in, read_log, tiny

TIMEOUT = 120  # seconds; reached only if ranks hang
HEADER = "import sys, lightgrad as lg; from lightgrad import distributed; rank = distributed.get_rank()\n"


@pytest.fixture
def launch():
    """Starts Python on two ranks of this host. mpiexec ends them if they outlive the test."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None or find_spec("mpi4py") is None:
        pytest.skip("needs the mpi extra")
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    started = []

    def launch(*arguments):
        command = [mpiexec, "-n", "2", sys.executable, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def finish(process):
    output, errors = process.communicate(timeout=TIMEOUT)
    return process.returncode, output, errors


def test_one_process_needs_no_mpi(monkeypatch):
    monkeypatch.setattr(distributed.GroupMember, "WORLD", None)  # an earlier test may have run a command
    layer = lg.nn.Linear(2, 1)
    layer(lg.ones(2)).backward()
    distributed.broadcast_parameters(layer)
    distributed.all_reduce_gradients(layer.parameters())
    assert (distributed.get_rank(), distributed.get_world_size()) == (0, 1)
    assert layer.weight.grad.tolist() == [[1, 1]]
    with pytest.raises(ArgumentError, match="one of the 1 ranks, got 1"):
        distributed.broadcast(lg.ones(1), src=1)
    with pytest.raises(UnsupportedError, match="ucc"):
        distributed.init_process_group("ucc")
    with pytest.raises(UnsupportedError, match=r"cannot start its own ranks.*mpiexec -n 2"):
        distributed.init_process_group("gloo", rank=0, world_size=2)
    assert not distributed.is_initialized()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("RANK=1 WORLD_SIZE=2", "2 processes were started (WORLD_SIZE) by a launcher such as torchrun"),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "(SLURM_STEP_NUM_TASKS), but MPI sees one"),
        ("SLURM_PROCID=1 SLURM_NTASKS=2", "(SLURM_NTASKS), but MPI sees one"),
        ("SLURM_PROCID=0 SLURM_NTASKS=2", "alone"),
        ("RANK=0 WORLD_SIZE=1", "alone"),
        ("RANK=1 WORLD_SIZE=2 LIGHTGRAD_DISTRIBUTED=0", "alone"),
    ],
)
def test_processes_of_other_launchers_are_not_all_rank_0(variables, expected):
    if "MPI" in expected:
        pytest.importorskip("mpi4py")
    environment = os.environ | dict(variable.split("=") for variable in variables.split())
    command = [sys.executable, "-c", HEADER + "sys.exit('alone')"]
    errors = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT).stderr
    assert expected in errors.splitlines()[-1]


def test_what_a_rank_starts_leaves_the_ranks_alone(launch, base):
    script = """
import subprocess

def start(*arguments, **options):
    command = [sys.executable, "-m", "lightgrad", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)

assert start("generate", sys.argv[1], "--prompt", "And", "--max-new-tokens", "2").stdout.startswith("And")
assert "started by an MPI rank" in start("train", "--out", sys.argv[1], close_fds=bool(rank)).stderr
distributed.barrier()
"""
    status, _, errors = finish(launch("-c", HEADER + script, base))
    assert status == 0, errors


def test_collectives(launch):
    status, output, errors = finish(launch(Path(__file__).with_name("two_ranks.py")))
    assert (status, output.count("passed")) == (0, 2), errors


def test_a_script_for_torchrun_sees_what_it_does_under_gloo(launch, torch, tmp_path):
    script, ours = Path(__file__).with_name("torchrun_script.py"), tmp_path / "ours"
    ours.mkdir()
    status, _, errors = finish(launch("-m", "lightgrad", "run", script, ours))
    assert status == 0, errors
    shared = os.environ | {
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    places = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    theirs = [subprocess.Popen([sys.executable, script, tmp_path], env=place) for place in places]
    assert [process.wait(TIMEOUT) for process in theirs] == [0, 0]
    for name in ("0.npz", "1.npz"):
        found, expected = np.load(ours / name), np.load(tmp_path / name)
        assert found.files == expected.files
        for key, value in expected.items():
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found[key], value, rtol=1e-10, atol=1e-12, err_msg=key)
            else:
                assert found[key].tolist() == value.tolist(), key


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("assert rank == 0, 'only on one'; distributed.barrier()", "only on one"),
        ("sys.exit(3) if rank else distributed.barrier()", "rank 0 is at barrier, but rank 1 is at exit"),
        ("rank or distributed.recv(lg.ones(1), 1)", "rank 0 is at recv, but rank 1 has left"),
        ("distributed.all_reduce(lg.ones(2 + rank))", "but rank 1 is at all_reduce of 3 elements"),
    ],
)
def test_an_error_on_one_rank_ends_all(launch, script, message):
    status, _, errors = finish(launch("-c", HEADER + script))
    assert status != 0 and message in errors


@pytest.mark.parametrize("options", ["--batch-size 5", "--model {base} --lora 2 --batch-size 1"])
def test_two_ranks_equal_one_process(launch, run, options, text_file, base, out, tmp_path):
    command = ["train", text_file, "--steps", 8, "--context", 16, *options.format(base=base).split()]
    status, output, errors = finish(launch("-m", "lightgrad", *command, "--out", out))
    assert status == 0, errors
    _, expected, _ = run(*command, "--out", tmp_path / "alone")
    assert losses_in(out) == pytest.approx(losses_in(tmp_path / "alone"), abs=2e-5)
    for two, one in zip(read_log(out), read_log(tmp_path / "alone"), strict=True):
        assert two["grad_norm"] == pytest.approx(one["grad_norm"], rel=1e-4)
    weights = lg.load(tmp_path / "alone" / "model.safetensors")
    for name, weight in lg.load(out / "model.safetensors").items():
        assert np.abs(weight.float().numpy() - weights[name].float().numpy()).mean() < 1e-6

    def held_out(text):
        return [float(line.split()[-4]) for line in text.splitlines() if line.startswith("held-out")]

    assert "on 2 ranks" in output and output.count("saved the model") == 1
    assert held_out(output) == pytest.approx(held_out(expected), abs=2e-4)


# Quantised products round their input to 8 bits, which magnifies a difference in its last bit.
@pytest.mark.parametrize(("options", "tolerance"), [([], 2e-5), (["--quantize", "q8_0"], 1e-2)])
def test_records_resume_on_two_ranks_as_in_one_process(
    launch, run, during_step, options, tolerance, instruct, records_file, out
):
    """The ranks' shares have unlike numbers of labels, and one is sometimes empty."""
    command = ["train", records_file, "--model", instruct, "--lora", 2, "--epochs", 2, "--batch-size", 2]
    command += ["--lr", 0.01, *options]
    assert run(*command, "--out", out.with_name("alone"))[0] == 0
    during_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert run(*command, "--out", out)[0] == 130
    script = """
from lightgrad.cli import main
assert main(["train", "--resume", "--out", sys.argv[1]]) == 0
distributed.barrier()
assert main(["eval", *sys.argv[1:]]) == 0
"""
    status, output, errors = finish(launch("-c", HEADER + script, out, records_file))
    assert status == 0 and "on 2 ranks" in output and output.count("perplexity") == 1, errors
    assert losses_in(out) == pytest.approx(losses_in(out.with_name("alone")), abs=tolerance)
    expected = run("eval", out, records_file)[1]
    assert float(output.split()[-1]) == pytest.approx(float(expected.split()[-1]), rel=1e-5)


def test_ctrl_c_on_mpiexec_saves_first(launch, text_file, base, out):
    command = ["-m", "lightgrad", "train", text_file, "--model", base, "--context", 8, "--steps", 10**6]
    process, deadline = launch(*command, "--out", out), time.monotonic() + TIMEOUT
    while not (out / "log.jsonl").exists() or not (out / "log.jsonl").stat().st_size:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    _, output, _ = finish(process)
    assert f"saved after step {len(read_log(out))};" in output
    assert lg.load(out / CHECKPOINT)["step"] == len(read_log(out))


def test_a_signal_to_one_rank_saves_and_the_ranks_resume_with_the_same_bits(
    launch, text_file, base, tmp_path
):
    script = """
import signal
from lightgrad.cli import main
from lightgrad.training.trainer import Trainer

*command, folder = sys.argv[1:]
assert main([*command, "--out", f"{folder}/unbroken"]) == 0
step = Trainer.step
Trainer.step = lambda trainer: (rank and signal.raise_signal(signal.SIGTERM)) or step(trainer)
assert main([*command, "--out", f"{folder}/resumed"]) == 143
Trainer.step = step
distributed.barrier()
assert main(["train", "--resume", "--out", f"{folder}/resumed"]) == 0
"""
    tiny(attention_dropout=0.3).save_pretrained(base)  # with uneven shares, so the ranks draw unlike amounts
    command = ["train", text_file, "--model", base, "--context", 8, "--steps", 4, "--batch-size", 3]
    status, output, errors = finish(launch("-c", HEADER + script, *command, tmp_path))
    assert status == 0 and "resuming after step 1" in output, errors
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")


def test_an_error_of_the_command_on_one_rank_ends_all(launch, text_file, base):
    before = contents(base)
    status, _, errors = finish(launch("-m", "lightgrad", "train", text_file, "--out", base))
    assert status != 0 and errors.count("already holds a run") == 1
    assert contents(base) == before


def test_ranks_that_read_different_texts_stop(launch, text_file, out):
    text_file.with_name("0.txt").write_text("a" * 300)
    text_file.with_name("1.txt").write_text("b" * 300)
    script = (
        "from lightgrad.cli import main; main(['train', f'{sys.argv[1]}/{rank}.txt', '--out', sys.argv[2]])"
    )
    status, _, errors = finish(launch("-c", HEADER + script, text_file.parent, out))
    assert status != 0 and "rank 1: the text" in errors
    assert not out.exists()


ASKING_WORKERS = """
from lightgrad import distributed
from lightgrad.utils.data import DataLoader

def place(batch):
    return distributed.get_rank(), distributed.get_world_size()

if __name__ == "__main__":
    own = place(None)
    assert list(DataLoader([0], collate_fn=place, num_workers=1, multiprocessing_context="spawn")) == [own]
"""


def test_a_spawned_worker_knows_its_rank(launch, tmp_path):
    (script := tmp_path / "script.py").write_text(ASKING_WORKERS)
    status, _, errors = finish(launch(script))
    assert status == 0, errors
