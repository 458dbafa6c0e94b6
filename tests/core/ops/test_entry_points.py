"""The entry points of the compiled ops that the op table does not reach through a public name."""

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core import operators
from lightgrad._core.ops import attention, elementwise, loss, norm, optimizer, rope, slicing, views, writes
from lightgrad._core.ops import matmul as products
from lightgrad._core.ops import reduce as reductions
from lightgrad.errors import ArgumentError, AutogradError, OutOfRangeError, ShapeError


def test_a_subclass_keeps_the_operators_that_it_overrides():
    class Marked(lg.Tensor):
        def __radd__(self, other):
            return "marked"

    assert issubclass(Marked, operators.TensorOperators)
    assert lg.ones(1) + Marked([2.0]) == "marked"
    assert (Marked([2.0]) + 1).item() == (6 / Marked([2.0])).item() == 3


def test_widening_linear_reads_a_bfloat16_weight_in_both_directions(rng):
    x = lg.tensor(rng.standard_normal((2, 3, 40)), lg.float32, requires_grad=True)
    weight = lg.tensor(rng.standard_normal((7, 40)), lg.bfloat16)
    seed = rng.standard_normal((2, 3, 7)).astype(np.float32)
    y = products.widening_linear(x, weight)
    y.backward(lg.from_numpy(seed))
    wide = weight.double().numpy()
    assert y.dtype is lg.float32
    np.testing.assert_allclose(y.detach().numpy(), x.detach().numpy() @ wide.T, atol=1e-5)
    np.testing.assert_allclose(x.grad.numpy(), seed @ wide, atol=1e-5)


def test_add_product():
    total = lg.ones(2, 2)
    products.add_product_(total, lg.tensor([[1.0], [2.0]]), lg.tensor([[3.0, 4.0]], lg.bfloat16))
    assert total.tolist() == [[4, 5], [7, 9]]
    with pytest.raises(ArgumentError, match="share memory"):
        products.add_product_(total, total, lg.ones(2, 2))
    with pytest.raises(ShapeError):
        products.add_product_(total, lg.ones(2, 3), lg.ones(2, 2))


def test_rotation_in_place_and_with_swapped_targets():
    quarter_turn = rope.Angles(lg.tensor([[[0.0], [1.0]]]), None, 0, False)
    q, k = lg.tensor([[[[1.0, 2.0]]]]), lg.tensor([[[[3.0, 4.0]]]])
    rope.rotate_into(q, k, q, k, quarter_turn, False)
    assert (q.flatten().tolist(), k.flatten().tolist()) == ([-2, 1], [-4, 3])
    rope.rotate_into(k, q, q, k, quarter_turn, True)
    assert (q.flatten().tolist(), k.flatten().tolist()) == ([3, 4], [1, 2])


def test_table_rows_are_checked():
    table, q = lg.ones(4, 2, 1), lg.ones(1, 2, 1, 2)
    with pytest.raises(OutOfRangeError):
        rope.rotate(q, q, rope.Angles(table, None, 3, False))
    with pytest.raises(OutOfRangeError):
        rope.Angles(table, lg.tensor([[0, 4]]), 0, False)


def test_attention_keeps_a_seq_major_layout_and_saves_nothing_quadratic():
    x = lg.randn(1, 512, 2, 8, requires_grad=True)
    heads = views.transpose(x, 1, 2)
    out = attention.attention(heads, heads, heads, None, 1.0, True)
    assert views.transpose(out, 1, 2).is_contiguous()
    assert lg._core.tape.actions.describe(out.grad_fn)[3] == 4 * x.nbytes + 2 * 512 * 4


def test_fused_ops_check_their_own_shapes():
    x = lg.ones(2, 3)
    for call in (
        lambda: attention.attention(x, x, x, None, 1.0, False),
        lambda: norm.rms_norm(x, lg.ones(2), 1e-5),
        lambda: loss.cross_entropy(x, lg.zeros(3, dtype=lg.int64), -100, "mean"),
        lambda: slicing.cat([x, lg.ones(2, 3, 1)]),
    ):
        with pytest.raises(ShapeError):
            call()


def test_the_euclidean_norm_does_not_overflow_in_its_squares():
    assert reductions.euclidean_norm(lg.tensor([3e30, 4e30])).item() == pytest.approx(5e30)


def test_alpha_does_not_round_bfloat16_twice():
    # 3 * 1.0078125 needs nine bits. Rounded first, the difference would be 0.03125.
    a, b = lg.tensor([-3.0], lg.bfloat16), lg.tensor([1.0078125], lg.bfloat16)
    assert elementwise.add(a, b, alpha=3).item() == 0.0234375


def test_a_raw_write_is_only_allowed_off_the_tape():
    plain, leaf = lg.zeros(2), lg.zeros(2, requires_grad=True)
    assert writes.begin_raw_write("op", plain) and plain._buffer.version == 1
    assert not writes.begin_raw_write("op", plain, leaf)
    with pytest.raises(AutogradError, match="op: cannot write to a leaf"):
        writes.begin_raw_write("op", leaf[:1])


def test_adam_changes_nothing_if_any_state_is_wrong():
    params = [lg.ones(2, requires_grad=True) for _ in range(2)]
    for param in params:
        param.grad = lg.ones(2)
    state = {params[1]: {"step": 1, "exp_avg": lg.zeros(3), "exp_avg_sq": lg.zeros(2)}}
    with pytest.raises(ShapeError, match="exp_avg"):
        optimizer.adam_step(params, state, 0.5, 0.9, 0.999, 0.0, 0.0, True, False)
    assert params[0].tolist() == [1, 1] and state[params[0]]["step"] == 0
    optimizer.clear_grads(params[1:])
    optimizer.adam_step(params, state, 0.5, 0.9, 0.999, 0.0, 0.0, True, False)
    assert params[0].tolist() == pytest.approx([0.5, 0.5]) and params[1].tolist() == [1, 1]
