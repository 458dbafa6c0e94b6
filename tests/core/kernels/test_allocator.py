import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core.kernels import allocator


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    allocator.empty_cache()
    yield
    allocator.empty_cache()


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 512, 513, 4097, 1_000_003, 5 << 20])
def test_blocks_are_aligned_and_waste_at_most_an_eighth(size):
    before = allocator.statistics()["used"]
    block = lg.empty(size, dtype=lg.uint8)
    taken = allocator.statistics()["used"] - before
    assert block.data_ptr() % 64 == 0
    assert size <= taken <= max(size * 9 // 8, size + 64)


def test_blocks_of_all_sizes_keep_their_contents():
    blocks = [lg.full((size,), size % 251, dtype=lg.uint8) for size in range(1, 6000, 7)]
    assert all((block.numpy() == len(block) % 251).all() for block in blocks)


def test_medium_blocks_keep_their_contents_while_their_space_changes_hands(rng):
    gaps = allocator.statistics()["gaps"]
    blocks = {}
    for turn in range(1500):
        size = int(2 ** rng.uniform(16.5, 22.2))
        blocks[rng.integers(80)] = lg.full((size,), turn % 251, dtype=lg.uint8), turn % 251
        if turn % 100 == 99:
            assert all(block.min() == block.max() == value for block, value in blocks.values())
    blocks.clear()
    allocator.empty_cache()
    assert allocator.statistics()["gaps"] == gaps  # every new segment has gone back to the system


def test_the_space_of_one_size_serves_another():
    def held():
        now = allocator.statistics()
        return now["used"] + now["cached"] + now["gaps"]

    blocks = [lg.empty(1 << 20, dtype=lg.uint8) for _ in range(200)]
    before = held()
    blocks.clear()
    blocks += [lg.empty(3 << 20, dtype=lg.uint8) for _ in range(50)]
    assert abs(held() - before) < 1 << 20


def test_gaps_between_live_blocks_do_not_switch_the_cache_off():
    _kept = [lg.empty(1 << 20, dtype=lg.uint8) for _ in range(400)][::2]
    allocator.empty_cache()
    lg.empty(1000)
    lg.empty(3000)
    assert allocator.statistics()["gaps"] >= 190 << 20
    assert allocator.statistics()["cached"] >= 16_000


def test_a_freed_block_is_reused():
    address = lg.empty(100_000).data_ptr()
    assert allocator.statistics()["cached"] >= 400_000
    assert lg.empty(99_999).data_ptr() == address


def test_the_cache_is_bounded_when_sizes_never_repeat():
    for megabytes in range(20, 100, 4):
        lg.empty(megabytes << 20, dtype=lg.uint8)
    held = allocator.statistics()
    assert held["used"] + held["cached"] <= held["peak"] + (64 << 20)


def test_an_impossible_request_releases_the_cache_and_raises():
    lg.empty(1 << 20)
    with pytest.raises(MemoryError, match="cannot allocate"):
        lg.empty(1 << 50)
    assert allocator.statistics()["cached"] == 0
    assert lg.ones(3).sum().item() == 3


def test_a_buffer_is_shared_with_views_and_numpy_and_outlives_its_tensor():
    x = lg.arange(6.0)
    buffer, view, array = x._buffer, x[2:], x.numpy()
    assert view._buffer is buffer and buffer.nbytes == 24 and buffer.data_ptr() == x.data_ptr()
    del x, view, buffer
    lg.zeros(6)
    assert array.tolist() == [0, 1, 2, 3, 4, 5]


def test_all_aliases_share_one_version():
    x = lg.zeros(4)
    for count, alias in enumerate([x, x[1:], x.detach(), x.data, x.view(2, 2)], start=1):
        alias.add_(1)
        assert x._buffer.version == count


def test_a_foreign_buffer_spans_a_negative_stride_and_keeps_its_owner():
    x = lg.from_numpy(np.arange(10.0)[::-3])
    assert x._buffer.nbytes == 80
    assert np.frombuffer(x._buffer).tolist() == list(range(10))
    assert x.tolist() == [9, 6, 3, 0]


def test_buffers_are_numbered_in_order():
    assert lg.empty(1)._buffer.serial < lg.empty(1)._buffer.serial


def run_alone(code):
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


PRELUDE = """
import gc, os, resource, numpy, lightgrad
def megabytes(field):
    return int(open("/proc/self/statm").read().split()[field]) * os.sysconf("SC_PAGESIZE") >> 20
"""
measures_the_process = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="reads Linux's figures for a process that uses its allocator directly",
)


@measures_the_process
@pytest.mark.parametrize("kilobytes", [40, 1024, 5000])
def test_a_collection_gives_back_what_lies_between_live_tensors(kilobytes):
    run_alone(f"""
before = megabytes(1)
kept = [lightgrad.ones({kilobytes} << 8) for _ in range(300_000 // {kilobytes})][::30]
gc.collect()
assert megabytes(1) - before < 30, megabytes(1) - before  # 10 are alive
assert all(x.min() == x.max() == 1 for x in kept)
""")


@measures_the_process
@pytest.mark.parametrize("megabytes", [1, 20])
def test_memory_that_is_freed_after_running_out_serves_numpy(megabytes):
    run_alone(f"""
resource.setrlimit(resource.RLIMIT_AS, (megabytes(0) + 500 << 20, -1))
held = []
try:
    while True:
        held.append(lightgrad.empty({megabytes} << 18))
except MemoryError:
    held.clear()
numpy.empty(450 << 20, "uint8")
for _ in range(3):
    lightgrad.empty(1 << 18)
assert lightgrad._core.kernels.allocator.statistics()["cached"] > 0  # and the cache is back
""")
