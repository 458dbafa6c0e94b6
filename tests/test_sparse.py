"""Sparse tensors give PyTorch's numbers, and refuse what they cannot do."""

import copy
import pickle

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError


def results(m):
    values = m.tensor([1.0, 2, 3, 4], requires_grad=True)
    dense = m.arange(6.0).reshape(3, 2).requires_grad_()
    a = m.sparse_coo_tensor([[1, 0, 1, 0], [2, 1, 2, 0]], values, (2, 3))
    m.sparse.mm(a, dense).square().sum().backward()
    holder = m.nn.Module()
    holder.register_buffer("mask", (dense > 3).to_sparse())
    holder.register_buffer("a", a.detach())
    holder = copy.deepcopy(holder.double().to("cpu"))
    holder.load_state_dict({"a": a.detach().clone(), "mask": (dense > 2).to_sparse()})
    found = [a @ dense, dense @ a, m.spmm(a, dense), a.t().to_dense(), a.coalesce().values()]
    found += [a.coalesce().indices(), values.grad, dense.grad, holder.mask.indices(), holder.a.to_dense()]
    return [x.detach().cpu().numpy() for x in found]


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_against_pytorch(torch):
    for ours, theirs in zip(results(lg), results(torch), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_nothing_takes_it_for_dense():
    a = lg.eye(2).to_sparse()
    assert (a.size(), a.device, a.is_sparse) == ((2, 2), lg.eye(2).device, True)
    assert pickle.loads(pickle.dumps(a)).to_dense().equal(lg.eye(2))
    for use in (a.exp, lambda: a + 1, lambda: a @ a, lambda: a[0]):
        with pytest.raises(UnsupportedError, match="sparse"):
            use()
    with pytest.raises(ArgumentError, match="outside"):
        lg.sparse_coo_tensor([[2]], [1.0], (2,))
    with pytest.raises(ShapeError):
        lg.sparse_coo_tensor([[0, 1]], [1.0])
