"""What all ops have in common: `out=`, NumPy's keywords and `__torch_function__`."""

import inspect
import pickle
import sys

import numpy as np
import pytest

import lightgrad as lg
import lightgrad.nn.functional as F
from lightgrad._core.dispatch import Entry
from lightgrad.errors import AutogradError, DTypeError, UnsupportedError

VALUES = [[3.0, -1.0, 2.0], [0.5, 4.0, -2.0]]
CALLS_WITH_OUT = {
    "elementwise": lambda m, x: m.add(x, x[0], alpha=2, out=m.empty(2, 3)),
    "resized": lambda m, x: m.cat([x, x], out=m.empty(0)),
    "wider": lambda m, x: m.mul(x, x, out=m.empty(2, 3, dtype=m.float64)),
    "an operand": lambda m, x: m.cumsum(x, 1, out=x),
    "a view": lambda m, x: m.matmul(x, x.T, out=x.new_zeros(2, 4)[:, ::2])._base,
    "a pair": lambda m, x: m.max(x, 1, out=(m.empty(0), m.empty(0, dtype=m.int64))).indices,
    "a factory": lambda m, x: m.zeros(2, 2, out=m.empty(0, dtype=m.int32)),
    "a range": lambda m, x: m.arange(0, 3, out=m.empty(0, dtype=m.float64)),
    "a wide sum": lambda m, x: m.sum(x.half().abs() * 16000, 0, out=m.empty(3)),
    "a wide scan": lambda m, x: m.cumsum(x.half().abs() * 16000, 1, out=m.empty(2, 3)),
    "linalg": lambda m, x: m.linalg.vector_norm(x, dim=0, out=m.empty(3)),
    "none": lambda m, x: m.exp(x, out=None),
    "spellings": lambda m, x: m.logsumexp(x, axis=1, keepdims=True) + x.squeeze(axis=0),
    "layout": lambda m, x: m.ones(3, layout=x.layout) + m.zeros_like(x, layout=m.strided),
}


@pytest.mark.parametrize("call", CALLS_WITH_OUT.values(), ids=CALLS_WITH_OUT)
def test_shared_keywords(torch, call):
    ours, theirs = (call(m, m.tensor(VALUES)).numpy() for m in (lg, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_out_is_the_result():
    out = lg.empty(2, 3)
    assert lg.neg(lg.tensor(VALUES), out=out) is out


def test_draws_have_the_precision_of_out():
    drawn = lg.randn(9, out=lg.empty(0, dtype=lg.float64))
    assert (drawn != drawn.float()).any()


def test_what_out_and_layout_refuse():
    x = lg.tensor(VALUES)
    with pytest.raises(AutogradError, match="sin: out="):
        lg.sin(x.clone().requires_grad_(), out=x)
    with pytest.raises(DTypeError, match="does not fit"):
        lg.sin(x, out=x.long())
    with pytest.raises(TypeError, match="one tensor for each"):
        lg.sort(x, out=x)
    with pytest.raises(TypeError, match="out"):
        x.add_(1, out=x.clone())
    for sparse in (lg.sparse_coo, lg.sparse_csr, lg.jagged):
        with pytest.raises(UnsupportedError, match="sparse"):
            lg.zeros(2, layout=sparse)
    for keyword in ("layout", "axis"):
        with pytest.raises(TypeError, match=keyword):
            lg.sin(x, **{keyword: lg.strided})
    assert x.tolist() == VALUES and isinstance(x.layout, lg.layout)


def test_entries_pass_for_functions():
    for function in (lg.relu, lg.Tensor.sum, F.gelu, lg.linalg.inv):
        assert pickle.loads(pickle.dumps(function)) is function
        assert function.__doc__ == function.__wrapped__.__doc__ and inspect.signature(function).parameters
    assert (F.gelu.__name__, F.gelu.__module__) == ("gelu", "lightgrad.nn.functional")

    class Holder:
        activation = lg.relu

    assert Holder().activation(lg.tensor(-1.0)) == 0


def test_an_op_runs_only_once_its_module_is_imported(tmp_path, monkeypatch):
    """Another thread may have declared the op, but not yet reached the helpers below it."""
    (tmp_path / "half_imported.py").write_text("helper = 7")
    monkeypatch.syspath_prepend(tmp_path)
    entry = Entry("late", "half_imported")
    entry.function = lambda: sys.modules.pop("half_imported").helper
    assert entry() == 7


def seen_by_overrides(m):
    seen = []

    class Foreign:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func in (m.cat, m.linalg.inv, m.Tensor.mul, m.nn.functional.linear), len(args)))
            return "foreign"

    class Logged(m.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    x = m.tensor(VALUES, requires_grad=True)
    seen += [m.cat([x, Foreign()]), m.linalg.inv(Foreign()), x.mul(Foreign())]
    seen.append(m.nn.functional.linear(x, Foreign()))
    y = (m.tanh(x.as_subclass(Logged)) * 2)[0].sum()
    result = [*seen, type(y).__name__]
    y.backward()
    return result, x.grad.numpy()


def test_torch_function(torch):
    (ours, our_grad), (theirs, their_grad) = map(seen_by_overrides, (lg, torch))
    assert ours == theirs
    np.testing.assert_allclose(our_grad, their_grad, atol=1e-6)


def test_an_override_may_decline():
    class Declining:
        __torch_function__ = classmethod(lambda *_: NotImplemented)

    with pytest.raises(TypeError, match="sin: the __torch_function__"):
        lg.sin(Declining())
    assert lg.Tensor.__torch_function__(lg.neg, (lg.Tensor,), (lg.ones(1),)) == -1


def test_a_subclass_is_made_by_its_new_and_sees_conversions():
    class Labelled(lg.Tensor):
        def __new__(cls, data, *, label=None):
            made = lg.as_tensor(data).as_subclass(cls)
            made.label = label
            return made

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs)

    for x in (Labelled([1, 2]), Labelled([1, 2], label="a")):
        assert x.dtype is lg.int64 and x.tolist() == [1, 2]
    assert {type(y) for y in (x.to(dtype=lg.int8), x.float(), x.detach(), x.clone())} == {Labelled}
    with pytest.raises(TypeError, match="Tensor: takes no argument 'dtype'"):
        lg.Tensor([1], dtype=lg.int8)
