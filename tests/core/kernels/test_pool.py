import os
import platform
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lightgrad
from lightgrad._core.kernels.pool import cgroup_quota
from lightgrad.errors import ArgumentError
from tests.core.harness import run_python, threads

linux_only = pytest.mark.skipif(platform.system() != "Linux", reason="needs /proc or CPU affinity")
PRINT_THREADS = "import lightgrad; print(lightgrad.get_num_threads())"


@pytest.fixture
def product_is_right(rng):
    """A product that is large enough for threads and to release the GIL, and exact in float32."""
    values = rng.integers(-4, 5, (200, 200))
    expected, x = values @ values, lightgrad.from_numpy(values.astype(np.float32))
    return lambda: np.array_equal((x @ x).numpy(), expected)


def test_the_size_can_be_set():
    with threads(np.int64(7)):
        assert lightgrad.get_num_threads() == 7


@pytest.mark.parametrize("size", [0, -1, 10**6, 10**30])
def test_a_size_out_of_range_is_refused(size):
    with pytest.raises(ArgumentError, match=f"set_num_threads: .* got {size}"):
        lightgrad.set_num_threads(size)


@pytest.mark.parametrize("size", [2.0, "2", None, True])
def test_a_size_must_be_an_integer(size):
    with pytest.raises(TypeError, match="set_num_threads: expected an integer"):
        lightgrad.set_num_threads(size)


def test_the_environment_sets_the_size():
    assert run_python(PRINT_THREADS, LIGHTGRAD_NUM_THREADS="3").stdout.strip() == "3"
    assert (
        "LIGHTGRAD_NUM_THREADS: expected 1 to" in run_python(PRINT_THREADS, LIGHTGRAD_NUM_THREADS="0").stderr
    )


@pytest.mark.parametrize(
    ("openmp", "own", "expected"),
    [("5", "", 5), ("5,2", "", 5), ("5", "3", 3), ("many", "", None), ("0", "", None)],
)
def test_openmps_variable_serves_where_ours_is_unset(openmp, own, expected):
    def size(**variables):
        return int(run_python(PRINT_THREADS, **variables).stdout)

    assert size(OMP_NUM_THREADS=openmp, LIGHTGRAD_NUM_THREADS=own) == (expected or size(OMP_NUM_THREADS=""))


@linux_only
def test_the_default_size_respects_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(pin + PRINT_THREADS).stdout.strip() == "1"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, None),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "nonsense"}, None),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/named/by/the/host", {"cpu.max": "400000 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (
            "3:cpuset:/other\n2:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "150000", "cpu,cpuacct/a/cpu.cfs_period_us": "50000"},
            3,
        ),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_quota(str(tmp_path / "membership"), str(tmp_path)) == cores


@linux_only
def test_workers_start_late_and_block_signals():
    code = """
import os, pathlib, lightgrad
before = set(os.listdir("/proc/self/task"))
lightgrad.ones(8, 8) @ lightgrad.ones(8, 8)
assert set(os.listdir("/proc/self/task")) == before
lightgrad.ones(300, 300) @ lightgrad.ones(300, 300)
for task in set(os.listdir("/proc/self/task")) - before:
    print(pathlib.Path(f"/proc/self/task/{task}/status").read_text().split("SigBlk:")[1].split()[0])
"""
    result = run_python(code, LIGHTGRAD_NUM_THREADS="3")
    assert result.returncode == 0, result.stderr
    assert [int(mask, 16) >> (signal.SIGINT - 1) & 1 for mask in result.stdout.split()] == [1, 1]


@linux_only
def test_workers_keep_the_affinity_that_they_are_given():
    code = """
import os, time, lightgrad
x, everywhere = lightgrad.ones(300, 300), os.sched_getaffinity(0)
x @ x
for cores in ({min(everywhere)}, everywhere):
    time.sleep(0.1)  # until the workers sleep too
    tasks = [int(task) for task in os.listdir("/proc/self/task")]
    for task in tasks:
        os.sched_setaffinity(task, cores)
    for _ in range(20):
        x @ x
    deadline = time.monotonic() + 20  # a worker may be in the middle of a move
    while any(os.sched_getaffinity(task) != cores for task in tasks):
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""
    result = run_python(code, LIGHTGRAD_NUM_THREADS="4")
    assert result.returncode == 0, result.stderr


def test_the_interpreter_exits_during_a_kernel():
    code = """
import threading, lightgrad
x, busy = lightgrad.ones(300, 300), threading.Event()
def work():
    while True:
        x @ x
        busy.set()
threading.Thread(target=work, daemon=True).start()
busy.wait()
"""
    result = run_python(code, LIGHTGRAD_NUM_THREADS="3")
    assert (result.returncode, result.stderr) == (0, "")


def test_work_is_right_as_workers_sleep_and_wake(product_is_right):
    with threads(4):
        for pause in np.linspace(0, 0.002, 20):
            assert product_is_right()
            time.sleep(pause)


def test_many_callers_while_the_size_changes(product_is_right):
    def call(turn):
        lightgrad.set_num_threads(1 + turn % 5)
        return product_is_right()

    with threads(2), ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, range(120)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_fork_while_another_thread_uses_the_pool(product_is_right):
    with threads(3), ThreadPoolExecutor(1) as other:
        assert product_is_right()
        background = other.submit(lambda: all(product_is_right() for _ in range(100)))
        for _ in range(3):
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(60)
                    os._exit(0 if product_is_right() else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
            assert product_is_right()
        assert background.result()
