"""Parts of PyTorch that it does not document, but that scientific libraries import."""

from importlib import import_module

import pytest

import lightgrad
from lightgrad.compat._helpers import memory_stats, nms
from lightgrad.errors import ShapeError, UnsupportedError


@pytest.mark.parametrize("c2", [0.9, 0.01])
def test_the_line_search_takes_pytorchs_steps(torch, c2):
    def search(library):
        def objective(x, t, d):
            return float((x + t * d).pow(4).sum()), 4 * (x + t * d).pow(3)

        x = library.tensor([1.0, -2.0], dtype=library.float64)
        loss, grad = objective(x, 0, x)
        private = import_module(f"{library.__name__}.optim.lbfgs")
        loss, _, t, count = private._strong_wolfe(objective, x, 1.0, -grad, loss, grad, -grad @ grad, c2=c2)
        least = private._cubic_interpolate(0, 1, x[1], 1, 3, x[0] * 9)
        return loss, float(t), count, float(least)

    assert search(lightgrad) == pytest.approx(search(torch))


def test_flattening_is_undone():
    parts = [lightgrad.arange(6.0).view(2, 3).T, lightgrad.tensor(7.0)]
    flat = lightgrad._utils._flatten_dense_tensors(parts)
    assert flat.tolist() == [0, 3, 1, 4, 2, 5, 7]
    assert all(map(lightgrad.equal, lightgrad._utils._unflatten_dense_tensors(flat, parts), parts))


def test_the_dispatchers_ops_are_keys_that_refuse_to_run():
    aten = import_module("lightgrad.ops.aten")
    assert len({aten.sort.default, aten.sort.stable, aten.sort.default}) == 2
    with pytest.raises(UnsupportedError, match="dispatcher"):
        aten.clone.default(lightgrad.ones(1))


def test_a_mirror_lists_its_classes():
    assert vars(import_module("lightgrad.nn.modules.activation"))["Tanh"] is lightgrad.nn.Tanh


def test_only_a_kept_box_suppresses_another():
    # Neighbours share a third of their union, and the last box has no area.
    boxes = lightgrad.tensor([[1.0, 0, 3, 1], [2, 0, 4, 1], [0, 0, 2, 1], [9, 9, 9, 9]])
    scores = lightgrad.tensor([0.8, 0.7, 0.9, 0.1])
    assert nms(boxes, scores, 0.3).tolist() == [2, 1, 3]
    assert nms(boxes, scores, 0.4).tolist() == [2, 0, 1, 3]
    assert nms(boxes[:0], scores[:0], 0.5).tolist() == []
    with pytest.raises(ShapeError, match="nms"):
        nms(boxes, scores[:2], 0.5)


def test_a_class_can_be_given_its_own_collation(monkeypatch):
    class Tagged(lightgrad.Tensor):
        pass

    collate = import_module("lightgrad.utils.data._utils.collate")
    monkeypatch.setitem(collate.default_collate_fn_map, Tagged, lambda batch, collate_fn_map: len(batch))
    plain = lightgrad.ones(2)
    batch = collate.default_collate([{"plain": plain, "tagged": plain.as_subclass(Tagged)}] * 3)
    assert batch["tagged"] == 3 and batch["plain"].shape == (3, 2)


@pytest.mark.parametrize("family", ["Constant", "Reflection", "Replication", "Circular"])
def test_a_padding_base_has_pytorchs_members(torch, family):
    def members(nn):
        base = getattr(nn.modules.padding, f"_{family}PadNd")
        return {name for name in dir(torch.nn) if "Pad" in name and issubclass(getattr(nn, name), base)}

    assert members(lightgrad.nn) == members(torch.nn)


def test_memory_stats_repeat_the_counters():
    assert memory_stats()["reserved_bytes.all.current"] == lightgrad.cuda.memory_reserved()
