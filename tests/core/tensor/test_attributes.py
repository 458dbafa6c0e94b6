"""Attributes that users put on tensors, and those that libraries ask for."""

import copy
import gc
import pickle
import weakref

import pytest

import lightgrad as lg


def test_attributes_are_kept_by_copies_and_die_with_their_tensor():
    x = lg.ones(2)
    x.note = [1]
    assert x.__dict__ == {"note": [1]} and not hasattr(x + 1, "note")
    for copied in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert copied.note == [1]
    del copied.note, x
    assert not any(hasattr(new, "note") for new in [copied, *(lg.ones(2) for _ in range(10))])


@pytest.mark.parametrize("view_comes_first", [True, False])
def test_a_cycle_through_an_attribute_is_collected(view_comes_first):
    x = lg.ones(2)
    views = [x[0]] if view_comes_first else []
    x.views = views
    views += [] if view_comes_first else [x[0]]
    dead = weakref.ref(x)
    del x, views
    gc.collect()
    assert dead() is None


def test_answers_are_those_of_pytorch(torch):
    names = """itemsize output_nr retains_grad _version is_sparse is_sparse_csr is_quantized is_nested
        is_mkldnn is_mps is_xla is_xpu"""

    def answers(m):
        x = m.ones(2, requires_grad=True).double().add_(1)
        x.retain_grad()
        facts = [getattr(x, name) for name in names.split()]
        return facts, x.layout == m.strided, x.is_pinned(), x.is_inference()

    assert answers(lg) == answers(torch)
    assert lg.ones(2).pin_memory().tolist() == [1, 1]


def test_all_attributes_can_be_replaced_at_once():
    x = lg.ones(1)
    x.__dict__ = {"itself": x}
    assert x.itself is x
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
