"""A loader's worker processes."""

import copy
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import AutogradError, WorkerError
from lightgrad.utils.data import DataLoader, IterableDataset, TensorDataset, _worker, get_worker_info
from tests.scripts import run_script
from tests.utils.test_data import described, records, subset, transformed


class Calls:
    """Sample i is `function(i)`."""

    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


def forked(dataset, batch_size=None, num_workers=2, **options):
    return DataLoader(dataset, batch_size, num_workers=num_workers, multiprocessing_context="fork", **options)


@pytest.fixture(autouse=True)
def nothing_is_left_behind(monkeypatch):
    """Without the help of the cycle collector."""
    monkeypatch.setattr(_worker, "GRACE", 0.2)
    gc.disable()
    before = set(multiprocessing.active_children())
    yield
    left = set(multiprocessing.active_children()) - before
    gc.enable()
    assert not left


@pytest.mark.parametrize("make", [subset, records, transformed])
@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"batch_size": None}, {"batch_size": 9, "drop_last": True}]
)
def test_batches_are_those_without_workers(make, options):
    assert described(list(forked(make(lg), **options))) == described(list(DataLoader(make(lg), **options)))


def test_every_kind_of_tensor_arrives():
    x = lg.arange(600_000).reshape(3, -1)
    sample = [x, x.T[:9:2], x[:0], x[0, 5], x[0, :4].bfloat16(), x[0, :2] > 0, x[0, :1].expand(3), x]
    sample += [lg.ones(1, requires_grad=True), lg.nn.Parameter(lg.ones(2))]
    (arrived,) = forked([sample])
    for ours, theirs in zip(arrived, sample, strict=True):
        assert (type(ours), ours.dtype, ours.requires_grad) == (
            type(theirs),
            theirs.dtype,
            theirs.requires_grad,
        )
        assert ours.equal(theirs)
    assert arrived[0] is arrived[7] and arrived[6].add_(1).tolist() == [1, 1, 1]


def test_writes_to_the_data_set_stay_in_the_worker():
    images = np.full((4, 1), 255.0)
    loader = forked(Calls(lambda i: np.divide(images[i], 255, out=images[i]), 4), 4, num_workers=1)
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[[1]] * 4] * 2


def test_a_buffer_that_the_data_set_reuses_is_sent_as_it_was():
    buffer = lg.zeros(300_000)
    assert [x[-1].item() for x in forked(Calls(buffer.fill_), prefetch_factor=4)] == list(range(8))


def test_large_requests_and_replies_do_not_block_each_other():
    loader = forked(TensorDataset(lg.arange(600_000)), 100_000, timeout=60)
    assert lg.cat([x for (x,) in loader]).equal(lg.arange(600_000))


def test_the_order_is_kept_when_a_later_batch_is_ready_first():
    ready = multiprocessing.get_context("fork").Event()
    assert list(forked(Calls(lambda i: (ready.set() if i == 3 else i or ready.wait(), i)[1]))) == list(
        range(8)
    )


def draws(index):
    info = get_worker_info()
    assert (info.id, info.num_workers, lg.get_num_threads()) == (index % 2, 2, 1)
    return info.seed, lg.rand(()).item(), random.random(), np.random.rand()


def test_a_persistent_worker_keeps_the_seed_that_it_was_given():
    data = Calls(lambda i: np.random.randint(1000), 2)
    loader = forked(data, num_workers=1, persistent_workers=True, worker_init_fn=lambda id: np.random.seed(5))
    assert [*loader, *loader] == np.random.RandomState(5).randint(1000, size=4).tolist()


def test_a_subclass_may_replace_the_batch_sampler_as_it_does_in_pytorch():
    loader = DataLoader(range(4), 2)
    loader._DataLoader__initialized = False
    loader.batch_sampler = [[3, 0]]
    assert [batch.tolist() for batch in loader] == [[3, 0]]


def test_each_worker_and_epoch_has_its_own_seed():
    def two_epochs(generator):
        loader = forked(Calls(draws, 2), generator=generator)
        return [*loader, *loader]

    seen = two_epochs(None)
    assert len({value for sample in seen for value in sample}) == 16
    assert seen[1][0] == seen[0][0] + 1 and get_worker_info() is None
    for seed, ours, pythons, _ in seen:
        assert ours == lg.rand((), generator=lg.Generator().manual_seed(seed)).item()
        assert pythons == random.Random(seed).random()
    assert two_epochs(lg.Generator().manual_seed(0)) == seen


def test_the_main_stream_does_not_depend_on_the_workers():
    def history(**options):
        lg.manual_seed(1)
        loader = forked(range(9), 2, shuffle=True, **options)
        passes = ((iter(loader), lg.rand(())) for _ in range(2))
        return [(x.tolist(), y.item(), lg.rand(()).item()) for batches, y in passes for x in batches]

    assert history(num_workers=0) == history() == history(num_workers=3, persistent_workers=True)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "options", [{"batch_size": None}, {"batch_size": 2}, {"batch_size": 2, "drop_last": True}]
)
def test_uneven_shards_come_in_pytorchs_order(torch, options):
    def tell(lib):
        class Shards(lib.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(self.first, self.first + (7, 1, 4)[lib.utils.data.get_worker_info().id]))

        def place(id):
            lib.utils.data.get_worker_info().dataset.first = 100 * id

        settings = {"num_workers": 3, "worker_init_fn": place, "multiprocessing_context": "fork"}
        loader = lib.utils.data.DataLoader(Shards(), persistent_workers=True, **settings, **options)
        return described([*loader, *loader])

    assert tell(lg) == tell(torch)


def test_persistent_workers_serve_passes_that_are_broken_off_or_nested():
    loader = forked(Calls(lambda i: (i, os.getpid())), persistent_workers=True)
    first = list(loader)
    for _ in range(2):
        assert next(iter(loader)) == first[0]
    assert list(loader) == first
    assert [(a[0], b[0]) for a, b in zip(loader, loader, strict=True)] == [(i, i) for i in range(8)]
    assert [i for i, _ in copy.copy(loader)] == list(range(8))


def test_another_loaders_workers_leave_a_pass_alone():
    outer = iter(forked(range(20)))
    assert [next(outer), *forked(Calls(lambda i: gc.collect() and 0, 2)), *outer] == [0, 0, 0, *range(1, 20)]


def test_an_error_arrives_in_its_turn_with_its_traceback():
    batches = iter(forked(Calls(lambda i: 6 // (i - 1), 4)))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError, match=r"(?s)worker 1.*6 // \(i - 1\)"):
        next(batches)
    assert list(batches) == [6, 3]


class Fussy(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(error):
    raise error


class Unopenable(IterableDataset):
    def __iter__(self):
        raise FileNotFoundError(2, "gone", "shard.bin")


@pytest.mark.parametrize(
    ("dataset", "options", "error", "message"),
    [
        (Calls(lambda i: fail(Fussy(1, 2))), {}, WorkerError, "Fussy: 1 and 2"),
        (Calls(lambda i: fail(StopIteration())), {}, RuntimeError, "StopIteration"),
        (Calls(lambda i: threading.Lock()), {}, TypeError, "pickle"),
        (Calls(lambda i: Fussy(1, 2)), {}, TypeError, "second"),
        (Calls(lambda i: lg.ones(1, requires_grad=True) * 2), {}, AutogradError, "graph"),
        (Calls(lambda i: os._exit(3)), {}, WorkerError, "code 3"),
        (Calls(lambda i: sys.exit(0)), {}, WorkerError, "code 0"),
        (Calls(lambda i: os.kill(os.getpid(), signal.SIGKILL)), {}, WorkerError, "SIGKILL"),
        (Calls(lambda i: os._exit(3) if i else time.sleep(600)), {}, WorkerError, "worker 1 .* code 3"),
        (Calls(lambda i: time.sleep(600)), {"timeout": 0.1}, WorkerError, "timed out"),
        (range(3), {"worker_init_fn": lambda id: {}["key"]}, KeyError, "key"),
        (range(3), {"sampler": (1 // i for i in (1, 0))}, ZeroDivisionError, "by zero"),
        (Unopenable(), {}, FileNotFoundError, "shard.bin"),
    ],
)
def test_failures_reach_the_caller(dataset, options, error, message):
    with pytest.raises(error, match=message):
        list(forked(dataset, **options))


def test_breaking_off_ends_stuck_workers_and_frees_their_files():
    before = len(os.listdir("/dev/fd"))
    for pid in forked(Calls(lambda i: time.sleep(600) if i else os.getpid())):
        assert pid != os.getpid()
        break
    with pytest.raises(ProcessLookupError):  # not even a zombie
        os.kill(pid, 0)
    assert len(os.listdir("/dev/fd")) == before


def test_a_pass_that_was_interrupted_does_not_pass_for_finished():
    parent = os.getpid()
    batches = iter(
        forked(Calls(lambda i: (time.sleep(0.2), os.kill(parent, signal.SIGINT), time.sleep(600)), 1))
    )
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    with pytest.raises(WorkerError, match="lost its workers"):
        next(batches)


STUCK = """
import sys, time
from lightgrad.utils.data import DataLoader, _worker

_worker.GRACE = 0.2

def stuck(sample):
    return sample if sample < 2 else time.sleep(600)

if __name__ == "__main__":
    loader = DataLoader(range(9), None, num_workers=2, collate_fn=stuck, multiprocessing_context=sys.argv[1])
    try:
        for sample in loader:
            print(sample, flush=True)
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("ending", ["ctrl-c", "kill"])
def test_workers_end_with_their_parent(tmp_path, method, ending):
    (tmp_path / "script.py").write_text(STUCK)
    environment = {**os.environ, "PYTHONPATH": str(Path(lg.__file__).parent.parent)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, tmp_path / "script.py", method]
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["0\n", "1\n"]
        if ending == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        # The pipes close only when every worker has ended too.
        assert process.communicate(timeout=60) == ("" if ending == "kill" else "interrupted\n", "")


STARTED_AFRESH = """
import multiprocessing, sys
import lightgrad as lg
from lightgrad.utils.data import DataLoader

class Counted:
    def __init__(self, count):
        self.count, self.rows = count, lg.arange(400_000).reshape(4, -1)

    def __getitem__(self, index):
        with self.count.get_lock():
            self.count.value += 1
        return self.rows[index, :1] + lg.rand(1)

def batches(method):
    lg.manual_seed(0)
    count = multiprocessing.get_context(method).Value("i")
    loader = DataLoader(Counted(count), 2, sampler=range(4), num_workers=1, multiprocessing_context=method)
    return [x.tolist() for x in loader], count.value

if __name__ == "__main__":
    assert batches("fork") == batches("spawn") == batches("forkserver")
    assert batches("fork")[1] == 4
    left_running = iter(DataLoader(range(99), num_workers=1, persistent_workers=True))
"""

UNGUARDED = """
import lightgrad as lg
from lightgrad.errors import WorkerError
from lightgrad.utils.data import DataLoader

try:
    list(DataLoader(lg.zeros(1, 400_000), num_workers=1, multiprocessing_context="spawn"))
except WorkerError as error:
    assert "__main__" in str(error)
else:
    raise AssertionError
"""

LAZY = """
import sys
from lightgrad.utils.data import DataLoader

assert len(list(DataLoader(range(3), shuffle=True))) == 3 and "multiprocessing" not in sys.modules
"""


@pytest.mark.parametrize("script", [STARTED_AFRESH, UNGUARDED, LAZY], ids=["afresh", "unguarded", "lazy"])
def test_scripts(tmp_path, script):
    (tmp_path / "script.py").write_text(script)
    run_script(tmp_path / "script.py", tmp_path)
