"""A tensor's storage, mapped files, and memory that processes share."""

import copy
import multiprocessing

import numpy as np
import pytest

import lightgrad as lg


def test_a_storage_is_all_the_memory_of_its_views(torch):
    def facts(m):
        x = m.arange(6, dtype=m.int16)
        untyped = x[2:].untyped_storage()
        untyped[2] = 7
        same = untyped.data_ptr() == x.data_ptr() != untyped.clone().data_ptr()
        return same, untyped.nbytes(), untyped[2:6].tolist(), x.tolist(), untyped.device.type

    assert facts(lg) == facts(torch)
    typed = lg.arange(3.0)[1:].storage()
    assert isinstance(typed, lg.TypedStorage) and (typed.size(), typed[2], typed.nbytes()) == (3, 2.0, 12)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_file(tmp_path, shared):
    path = tmp_path / "values"
    path.write_bytes(bytes(4) + np.float32([1, 2]).tobytes())
    part = lg.UntypedStorage.from_file(path, shared, nbytes=12)[4:]
    assert lg.empty(0).set_(part).add_(1).tolist() == [2, 3]
    assert np.fromfile(path, np.float32).tolist() == [0, 1 + shared, 2 + shared]
    with pytest.raises(ValueError, match="13 bytes"):
        lg.UntypedStorage.from_file(path, nbytes=13)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_child_process_writes_to_shared_memory(start):
    shared, private = lg.zeros(2, 3).share_memory_(), lg.zeros(2)
    program = "for x in both: x += 1", {"both": [shared[1], private]}
    child = multiprocessing.get_context(start).Process(target=exec, args=program)
    child.start()
    child.join()
    assert (shared.tolist(), private.tolist()) == ([[0] * 3, [1] * 3], [0, 0])
    assert shared.is_shared() and not private.is_shared()


@pytest.mark.parametrize("step", [1, -1])
def test_deep_copies_of_one_storage_keep_their_dtypes(step):
    memory = lg.arange(19, dtype=lg.uint8)
    pair = memory[:16].view(lg.complex64)
    originals = [memory, memory[4:8].view(lg.int32), pair, pair.imag][::step]
    copies = copy.deepcopy(originals)
    assert [(x.dtype, x.tolist()) for x in copies] == [(x.dtype, x.tolist()) for x in originals]
    copies[::step][0].zero_()
    assert not any(x.any() for x in copies) and memory.any()
