import gc
import weakref

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import autograd
from lightgrad.autograd import Function, grad
from lightgrad.autograd.function import once_differentiable
from lightgrad.errors import ArgumentError, AutogradError, DTypeError, ShapeError, UnsupportedError
from tests.autograd.helpers import Cube, constant, leaf, with_backward


class TestGrad:
    def test_only_inputs(self):
        x = leaf(3)
        assert grad(x * x, x, only_inputs=True)[0].item() == 6
        with pytest.raises(UnsupportedError, match="only_inputs=False"):
            grad(x * x, x, only_inputs=False)

    def test_gives_gradients_and_touches_none(self):
        x, w = leaf([1, 2]), leaf([3, 4])
        hidden = x * w
        hidden.retain_grad()
        by_x, by_hidden = grad(hidden.square().sum(), [x, hidden])
        assert by_x.tolist() == [18, 64] and by_hidden.tolist() == [6, 16]
        assert x.grad is None and w.grad is None and hidden.grad is None and not by_x.requires_grad

    def test_several_outputs_and_seeds(self):
        x, seed = leaf([1, 2]), constant([1, 10])
        assert grad([x * 2, x.sum(), x], x, [seed, None, seed])[0].tolist() == [4, 31]
        assert seed.tolist() == [1, 10]

    def test_results_share_no_memory(self):
        a, b, seed = leaf([1]), leaf([1]), constant([1])
        by_a, by_b = grad(a + b, [a, b], seed)
        by_a.add_(1)
        assert by_b.tolist() == seed.tolist() == [1]

    def test_unused_input(self):
        x, unused = leaf([1]), leaf([1, 2])
        with pytest.raises(AutogradError, match=r"input 1.*allow_unused"):
            grad(x * 2, [x, unused])
        assert grad(x * 2, [x, unused], allow_unused=True)[1] is None
        assert grad(x * 2, [x, unused], materialize_grads=True)[1].tolist() == [0, 0]

    def test_runs_only_what_lies_between(self):
        x = leaf([1])
        hidden = x.exp()
        grad(hidden.sin(), hidden)
        assert grad(hidden, x)[0].item() == pytest.approx(np.e)

    def test_bad_arguments(self):
        x = leaf([1, 2])
        with pytest.raises(AutogradError, match="scalar"):
            grad(x * 2, x)
        with pytest.raises(ShapeError):
            grad(x * 2, x, constant([1]))
        with pytest.raises(AutogradError, match="does not require grad"):
            grad(x.sum(), constant([1]))
        with pytest.raises(ArgumentError, match="empty"):
            grad(x.sum(), [])

    def test_backward_with_several_outputs_and_chosen_inputs(self):
        x, w = leaf([2]), leaf([3])
        autograd.backward([x * w, x * x], inputs=x)
        assert x.grad.tolist() == [7] and w.grad is None

    def test_retain_graph(self):
        x = leaf(2)
        y = (x * 3) * 5
        y.backward(retain_graph=True)
        y.backward()
        assert x.grad.item() == 30
        with pytest.raises(AutogradError, match="retain_graph"):
            y.backward()

    def test_retain_grad_accumulates_and_follows_writes(self):
        hidden = leaf([1, 2]) * 2
        hidden.retain_grad()
        hidden.mul_(3)
        loss = hidden.square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        assert hidden.grad.tolist() == [24, 48]


def composed_rope(torch, q, k):
    half = q.shape[-1] // 2
    positions, pairs = (torch.arange(count, dtype=torch.float64) for count in (q.shape[1], half))
    angles = (positions[:, None] * 10000.0 ** (-pairs / half))[:, None]
    cos, sin = angles.cos(), angles.sin()
    halves = (x.chunk(2, -1) for x in (q, k))
    return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in halves]


def composed_attention(torch, q, k, v):
    k, v = (x.repeat_interleave(2, 1) for x in (k, v))
    future = torch.ones(3, 3).triu(1).bool()
    return ((q @ k.mT) / 2).masked_fill(future, -np.inf).softmax(-1) @ v


def in_both(shapes, function):
    return shapes, lambda *x: function(lightgrad, *x), function


LABELS = [2, -100, 0]
FUSED = {
    "linear": in_both([(2, 3, 4), (5, 4), (5,)], lambda lib, *x: lib.nn.functional.linear(*x)),
    "matmul": in_both([(2, 3, 4), (4, 2)], lambda lib, a, b: a @ b),
    "softmax": in_both([(3, 4)], lambda lib, x: x.softmax(0)),
    "log_softmax": in_both([(3, 4)], lambda lib, x: x.log_softmax(-1)),
    "rms_norm": in_both([(3, 4), (4,)], lambda lib, x, w: lib.nn.functional.rms_norm(x, (4,), w, 1e-3)),
    "layer_norm": (
        [(3, 4), (4,), (4,)],
        lambda x, w, b: F.layer_norm(x, (4,), w, b),
        lambda torch, x, w, b: (x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt() * w + b,
    ),
    "gelu": in_both([(5,)], lambda lib, x: lib.nn.functional.gelu(x)),
    "gelu_tanh": in_both([(5,)], lambda lib, x: lib.nn.functional.gelu(x, approximate="tanh")),
    "silu": in_both([(5,)], lambda lib, x: lib.nn.functional.silu(x)),
    "sigmoid": in_both([(5,)], lambda lib, x: x.sigmoid()),
    "norm": in_both([(3, 4)], lambda lib, x: x.norm(dim=1)),
    "embedding": in_both([(4, 3)], lambda lib, w: lib.nn.functional.embedding(lib.tensor([1, 3, 1]), w)),
    "cross_entropy": in_both([(3, 4)], lambda lib, x: lib.nn.functional.cross_entropy(x, lib.tensor(LABELS))),
    "linear_cross_entropy": (
        [(3, 2), (4, 2)],
        lambda x, w: F.linear_cross_entropy(x, w, lightgrad.tensor(LABELS)),
        lambda torch, x, w: torch.nn.functional.cross_entropy(x @ w.T, torch.tensor(LABELS)),
    ),
    "swiglu": ([(3, 4), (3, 4)], F.swiglu, lambda torch, gate, up: gate * gate.sigmoid() * up),
    "rope": ([(1, 3, 2, 4), (1, 3, 1, 4)], lightgrad.rope, composed_rope),
    "attention": (
        [(1, 4, 3, 4), (1, 2, 3, 4), (1, 2, 3, 4)],
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True),
        composed_attention,
    ),
}


class TestHigherOrder:
    def test_to_the_sixth_by_hand(self):
        x = leaf(2)
        y, derivatives = x**6, []
        for _ in range(6):
            (y,) = grad(y, x, create_graph=True)
            derivatives.append(y.item())
        assert derivatives == [192, 480, 960, 1440, 1440, 720]

    def test_backward_with_create_graph(self):
        x = leaf(3)
        (x**3).backward(create_graph=True)
        slope = x.grad
        x.grad = None
        slope.backward()
        assert (slope.item(), x.grad.item()) == (27, 18)

    @pytest.mark.parametrize(("shapes", "ours", "theirs"), FUSED.values(), ids=FUSED)
    def test_third_derivatives_of_fused_ops(self, torch, shapes, ours, theirs):
        def derivatives(lib, function):
            stream = np.random.default_rng(0)
            inputs = [lib.tensor(stream.normal(size=shape), requires_grad=True) for shape in shapes]
            values = function(*inputs)
            values, found = values if isinstance(values, tuple | list) else [values], []
            for _ in range(3):  # the sine makes each pass's seeds depend on the inputs too
                total = sum((y.sin() * lib.tensor(stream.normal(size=tuple(y.shape)))).sum() for y in values)
                values = lib.autograd.grad(total, inputs, create_graph=True)
                found += [y.detach().numpy() for y in values]
            return found

        expected = derivatives(torch, lambda *x: theirs(torch, *x))
        for found, reference in zip(derivatives(lightgrad, ours), expected, strict=True):
            np.testing.assert_allclose(found, reference, rtol=1e-8, atol=1e-10, equal_nan=False)


class TestHooks:
    def test_see_the_complete_gradient_in_order_and_may_replace_it(self):
        x, seen = leaf([1, 2]), []
        hidden = x * 2
        hidden.register_hook(lambda grad: seen.append(grad.tolist()))
        hidden.register_hook(lambda grad: grad * 10)
        hidden.register_hook(lambda grad: seen.append(grad.tolist()))
        hidden.retain_grad()
        (hidden + 2 * hidden).sum().backward()
        assert seen == [[3, 3], [30, 30]] and hidden.grad.tolist() == [30, 30] and x.grad.tolist() == [60, 60]

    def test_on_a_leaf_until_removed(self):
        x = leaf([1])
        handle = x.register_hook(lambda grad: -grad)
        (x * 2).backward()
        assert x.grad.tolist() == grad(x * 2, x)[0].tolist() == [-2]
        handle.remove()
        (x * 5).backward()
        assert x.grad.tolist() == [3]

    def test_may_remove_itself(self):
        x = leaf([1])
        handle = x.register_hook(lambda grad: handle.remove() or grad * 0)
        for _ in range(2):
            (x * 2).backward()
        assert x.grad.tolist() == [2]

    def test_writing_to_the_gradient_spoils_no_other(self):
        a, b, seed = leaf([1]), leaf([1]), constant([1])
        b.register_hook(lambda grad: grad.mul_(5))
        (a + b).backward(seed)
        assert (a.grad.item(), b.grad.item(), seed.item()) == (1, 5, 1)

    def test_kept_gradient_does_not_change_later(self):
        x, seen = leaf([1]), []
        x.register_hook(seen.append)
        for _ in range(2):
            (x * 2).backward()
        assert [grad.item() for grad in seen] == [2, 2]

    def test_registered_before_a_write_sees_the_old_values_gradient(self):
        hidden, seen = leaf([1]) + 1, []
        hidden.register_hook(lambda grad: seen.append(grad.item()))
        hidden.mul_(3).backward()
        assert seen == [3]

    def test_is_differentiated_under_create_graph(self):
        x = leaf(3)
        y = x * x
        with y.register_hook(lambda grad: grad * x):
            (slope,) = grad(y, x, create_graph=True)
        assert (slope.item(), grad(slope, x)[0].item()) == (18, 12)

    def test_that_raises_leaves_all_usable(self):
        x = leaf([1, 2])
        hidden = x * x
        loss = hidden.sum()
        with hidden.register_hook(lambda grad: 1 / 0), pytest.raises(ZeroDivisionError):
            loss.backward(retain_graph=True)
        assert lightgrad.is_grad_enabled() and x.grad is None
        loss.backward()
        assert x.grad.tolist() == [2, 4]

    @pytest.mark.parametrize(
        ("returned", "error"),
        [(constant([1]), ShapeError), (lightgrad.ones(2), DTypeError), (1.0, TypeError)],
    )
    def test_bad_replacement(self, returned, error):
        x = leaf([1, 2])
        x.register_hook(lambda grad: returned)
        with pytest.raises(error, match="hook"):
            x.sum().backward()

    def test_that_refers_to_its_tensor_is_collected(self):
        class Hook:
            def __call__(self, grad):
                return None

        hook = Hook()
        hook.tensor = leaf([1]).exp()
        hook.tensor.register_hook(hook)
        alive = weakref.ref(hook)
        del hook
        gc.collect()
        assert alive() is None

    def test_may_run_backward_on_the_same_graph(self):
        x = leaf(2)
        shared = x * x
        outer, inner = shared * 3, shared * 10
        top = outer + shared
        outer.register_hook(lambda grad: inner.backward(retain_graph=True))
        top.backward()
        assert x.grad.item() == (10 + 3 + 1) * 4


class ExpInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class TestFunction:
    def test_third_derivative(self):
        x = leaf(2)
        y, derivatives = Cube.apply(x), []
        assert y.grad_fn.name() == f"Cube({x.id})"
        for _ in range(3):
            (y,) = grad(y, x, create_graph=True)
            derivatives.append(y.item())
        assert derivatives == [12, 12, 6]

    def test_records_nothing_without_need(self):
        assert not Cube.apply(constant(2)).requires_grad
        with lightgrad.no_grad():
            assert not Cube.apply(leaf(2)).requires_grad

    @pytest.mark.parametrize("materialize", [True, False])
    def test_several_outputs(self, materialize):
        seen = {}

        class Split(Function):
            @staticmethod
            def forward(ctx, x, factor, offset):
                ctx.set_materialize_grads(materialize)
                ctx.factor, signs = factor, x.sign()
                ctx.mark_non_differentiable(signs)
                return x * factor, x + offset, signs, x.argmax(), "label"

            @staticmethod
            def backward(ctx, grad_scaled, grad_shifted, *rest):
                seen.update(needs=ctx.needs_input_grad, shifted=grad_shifted, count=len(rest))
                return grad_scaled * ctx.factor, None, None

        x = leaf([1, 2])
        scaled, shifted, signs, index, label = Split.apply(x, 3, constant(1))
        assert scaled.grad_fn is shifted.grad_fn and label == "label"
        assert not signs.requires_grad and not index.requires_grad
        scaled.sum().backward()
        assert x.grad.tolist() == [3, 3] and seen["needs"] == (True, False, False) and seen["count"] == 3
        assert seen["shifted"].tolist() == [0, 0] if materialize else seen["shifted"] is None

    def test_mark_dirty(self):
        x = leaf([0, 1])
        hidden = x * 2
        assert ExpInPlace.apply(hidden) is hidden
        (slope,) = grad(hidden.sum(), x, create_graph=True)
        np.testing.assert_allclose(slope.tolist(), 2 * np.exp([0, 2]))
        np.testing.assert_allclose(grad(slope.sum(), x)[0].tolist(), 4 * np.exp([0, 2]))

    def test_mark_dirty_on_a_view(self):
        x = leaf([1, 1])
        hidden = x * 2
        ExpInPlace.apply(hidden[1:])
        np.testing.assert_allclose(grad(hidden.sum(), x)[0].tolist(), [2, 2 * np.exp(2)])

    def test_mark_dirty_is_noticed(self):
        with pytest.raises(AutogradError, match="leaf"):
            ExpInPlace.apply(leaf([1]))
        hidden = leaf([1]) * 2
        earlier = hidden.sin()
        ExpInPlace.apply(hidden)
        with pytest.raises(AutogradError, match="modified in place"):
            earlier.backward()

    def test_mark_dirty_is_noticed_when_the_call_is_not_recorded(self):
        class Fill(Function):
            @staticmethod
            def forward(ctx, x):
                x.numpy()[...] = 5
                ctx.mark_dirty(x)
                return x

        factor = constant([1])
        earlier = leaf([1]) * factor
        Fill.apply(factor)
        with pytest.raises(AutogradError, match="modified in place"):
            earlier.backward()

    def test_changed_saved_tensor_raises(self):
        hidden = leaf([1]) * 2
        y = Cube.apply(hidden)
        hidden.add_(1)
        with pytest.raises(AutogradError, match="modified in place"):
            y.backward()

    def test_returning_the_input_leaves_it_a_leaf(self):
        x = leaf([1])
        with_backward(lambda x, grad: -grad, forward=lambda x: x)(x).backward()
        assert x.is_leaf and x.grad.tolist() == [-1]

    def test_setup_context(self):
        class Square(Function):
            @staticmethod
            def forward(x):
                return x * x

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(*inputs)

            @staticmethod
            def backward(ctx, grad):
                return 2 * ctx.saved_tensors[0] * grad

        x = leaf(3)
        assert grad(Square.apply(x), x)[0].item() == 6

    def test_once_differentiable(self):
        class ByNumPy(Cube):
            @staticmethod
            @once_differentiable
            def backward(ctx, grad):
                return lightgrad.tensor(3 * ctx.saved_tensors[0].numpy() ** 2 * grad.numpy())

        x = leaf([2])
        (slope,) = grad(ByNumPy.apply(x) + x * x, x, create_graph=True)
        assert slope.tolist() == [16]
        with pytest.raises(AutogradError, match="ByNumPy has a first derivative only"):
            grad(slope, x)

    def test_a_backward_that_leaves_the_tape_gives_no_silent_zero(self):
        by_numpy = with_backward(lambda x, grad: lightgrad.tensor((3 * x**2 * grad).detach().numpy()))
        x = leaf([2])
        with pytest.raises(AutogradError, match="Custom has a first derivative only"):
            lightgrad.func.jvp(by_numpy, (x,), (constant([1]),))
        (slope,) = grad(by_numpy(x) * x, x, create_graph=True)
        assert slope.tolist() == [32]
        with pytest.raises(AutogradError, match="Custom has a first derivative only"):
            grad(slope, x)

    def test_a_backward_that_returns_zeros_can_be_differentiated_again(self):
        sign = with_backward(lambda x, grad: lightgrad.zeros_like(x), forward=lightgrad.sign)
        x = leaf([-2])
        (slope,) = grad(sign(x) * x * x, x, create_graph=True)
        assert grad(slope, x)[0].tolist() == [-2]
        assert lightgrad.func.jvp(lambda x: sign(x) * x, (x,), (constant([3]),))[1].tolist() == [-3]

    def test_reentrant_backward(self):
        def power(x, n):
            def backward(x, seed):
                with lightgrad.enable_grad():
                    inner = x.detach().requires_grad_()
                    (power(inner, n - 1) * inner).backward(seed)
                return inner.grad

            return x if n == 1 else with_backward(backward, forward=lambda x: x**n)(x)

        x = leaf(2)
        power(x, 20).backward()
        assert x.grad.item() == 20 * 2**19

    @pytest.mark.parametrize(
        ("returned", "error"),
        [((), AutogradError), (constant([1, 2, 3]), ShapeError), (np.ones(2), TypeError)],
    )
    def test_bad_gradients(self, returned, error):
        with pytest.raises(error, match="Custom"):
            with_backward(lambda x, grad: returned)(leaf([1, 2])).sum().backward()

    def test_error_in_forward_restores_the_mode(self):
        with pytest.raises(ZeroDivisionError):
            with_backward(None, forward=lambda x: 1 / 0)(leaf(1))
        assert lightgrad.is_grad_enabled()


class TestGradModes:
    def test_nest_and_survive_errors(self):
        x = leaf(1)
        with pytest.raises(ZeroDivisionError), lightgrad.no_grad():
            with lightgrad.enable_grad():
                assert (x * 2).requires_grad
            assert not (x * 2).requires_grad
            raise ZeroDivisionError
        assert (x * 2).requires_grad

    @pytest.mark.parametrize(
        "make", [lambda: lightgrad.no_grad, lightgrad.no_grad, lambda: lightgrad.set_grad_enabled(False)]
    )
    def test_as_decorators(self, make):
        @make()
        def function():
            return lightgrad.is_grad_enabled()

        @make()
        def generator():
            received = yield lightgrad.is_grad_enabled()
            yield received, lightgrad.is_grad_enabled()

        assert function() is False and function.__name__ == "function"
        items = generator()
        assert next(items) is False and lightgrad.is_grad_enabled()
        assert items.send("sent") == ("sent", False)
        items.close()
        assert lightgrad.is_grad_enabled()

    def test_set_grad_enabled_as_a_call_and_a_context(self):
        lightgrad.set_grad_enabled(False)
        try:
            with lightgrad.set_grad_enabled(True):
                assert lightgrad.is_grad_enabled()
            assert not lightgrad.is_grad_enabled()
        finally:
            lightgrad.set_grad_enabled(True)

    def test_mode_must_be_a_bool(self):
        with pytest.raises(TypeError, match="bool"):
            lightgrad.set_grad_enabled("False")
        with pytest.raises(TypeError, match="function"):
            lightgrad.no_grad(False)


def test_hooks_in_a_row_get_the_same_gradient():
    x, seen = lightgrad.ones(2, requires_grad=True), []
    y = x * 2
    y.register_hook(seen.append)
    y.register_hook(seen.append)
    y.sum().backward()
    assert seen[0] is seen[1] and x.grad.tolist() == [2, 2]
