import gc
import weakref
from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest

import lightgrad
import lightgrad.nn.functional as F
from lightgrad import nn
from lightgrad._core.kernels import allocator
from lightgrad.autograd import ComputationGraph, Function, detect_anomaly, grad
from lightgrad.errors import AutogradError
from lightgrad.utils.checkpoint import checkpoint, checkpoint_sequential


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


def leaf(*shape):
    return lightgrad.randn(*shape, dtype=lightgrad.float64, requires_grad=True)


def assert_same_with_and_without(scenario):
    """`scenario(call)` returns tensors, which must have the same bits whichever way `call` calls."""
    results = []
    for call in (directly, checkpoint):
        lightgrad.manual_seed(1)
        results.append(scenario(call))
    for plain, checkpointed in zip(*results, strict=True):
        assert plain.abs().sum() > 0
        np.testing.assert_array_equal(checkpointed.detach().numpy(), plain.detach().numpy())


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *args):
        self.calls += 1
        return self.function(*args)


@pytest.mark.parametrize("use_reentrant", [None, False, True])
def test_gradient_by_hand(use_reentrant):
    x = leaf(5)
    checkpoint(lambda x: x.sin().exp(), x, use_reentrant=use_reentrant).sum().backward()
    values = x.detach().numpy()
    np.testing.assert_allclose(x.grad.numpy(), np.exp(np.sin(values)) * np.cos(values), rtol=1e-12)


def test_captured_parameters_get_gradients_when_no_argument_needs_one():
    def scenario(call):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        call(model, lightgrad.randn(3, 4)).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    assert_same_with_and_without(scenario)


def test_keywords_containers_and_other_values():
    def function(pair, power, *, scale, label):
        return {"product": (pair[0] * pair[1]) ** power * scale, "unused": pair[0].exp(), "label": label}

    def scenario(call):
        a, b, scale = leaf(3), leaf(3), leaf(1)
        out = call(function, [a, b], 2, scale=scale, label="text")
        assert out["label"] == "text"
        return grad(out["product"].sum(), [a, b, scale])

    assert_same_with_and_without(scenario)


def test_the_caller_may_go_on_to_change_a_list_or_dictionary_that_it_passed():
    def scenario(call):
        x = leaf(3)
        features, state = [x * 2], {"nested": ([x * 3],)}
        for _ in range(2):
            features.append(call(lambda features: features[-1].sin(), features))
            state["nested"][0][0] = call(lambda state: state["nested"][0][0].sin(), state=state)
        return grad((features[-1] * state["nested"][0][0]).sum(), x)

    assert_same_with_and_without(scenario)


def test_the_function_may_change_a_list_that_it_was_passed():
    def scenario(call):
        x = leaf(3)
        stack = [x * 2, x * 3]
        loss = call(lambda stack: stack.pop().sin(), stack).sum()
        gradients = [grad(loss, x, retain_graph=True)[0] for _ in range(2)]
        assert len(stack) == 1
        return gradients

    assert_same_with_and_without(scenario)


def test_fused_ops():
    def block(x, weight, gain):
        q = F.rms_norm(x, (8,), gain) @ weight
        q, k = lightgrad.rope(q, x)
        attended = F.scaled_dot_product_attention(q, k, x, is_causal=True)
        return F.cross_entropy(F.swiglu(attended, x).reshape(-1, 8), lightgrad.arange(12) % 8)

    def scenario(call):
        inputs = leaf(2, 3, 2, 8), leaf(8, 8), leaf(8)
        return grad(call(block, *inputs), inputs)

    assert_same_with_and_without(scenario)


@pytest.mark.parametrize("nested", [False, True])
def test_third_derivative(nested):
    def scenario(call):
        x, w = leaf(4), leaf(4)
        inner = call if nested else directly
        y = call(lambda x: inner(lambda h: (h * w).tanh(), x.sin()).exp(), x)
        derivatives = []
        for _ in range(3):
            y, by_w = grad(y.sum(), [x, w], create_graph=True)
            derivatives += [y, by_w]
        return derivatives

    assert_same_with_and_without(scenario)


def test_nested_arguments_keep_their_identity():
    def inner(query, key):
        return (query * key).sin() if query is key else query

    def scenario(call):
        x = leaf(4)
        return grad(call(lambda x: call(inner, *[x.exp()] * 2), x).sum(), x)

    assert_same_with_and_without(scenario)


def test_function_that_runs_backward_itself():
    def with_penalty(x):
        y = x.sin().exp()
        (slope,) = grad(y.sum(), x, create_graph=True)
        return y * slope.tanh()

    def scenario(call):
        x = leaf(4)
        return grad(call(with_penalty, x).sum(), x)

    assert_same_with_and_without(scenario)


def test_runs_again_once_for_each_pass():
    class Product(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[0]

    x = leaf(3)
    function = Counted(lambda x: Product.apply(x.exp(), x.sin()) / x.cos() ** x.abs().ceil())
    loss = checkpoint(function, x).sum()
    assert function.calls == 1
    (first,) = grad(loss, x, retain_graph=True)
    assert function.calls == 2
    (second,) = grad(loss, x)
    assert function.calls == 3 and first.equal(second)
    with pytest.raises(AutogradError, match="retain_graph"):
        loss.backward()


def test_without_grad_it_is_a_plain_call():
    function = Counted(lightgrad.exp)
    with lightgrad.no_grad():
        assert not checkpoint(function, leaf(2)).requires_grad
    assert function.calls == 1


def test_second_run_leaves_nothing_on_the_tape():
    x = leaf(3)
    with ComputationGraph() as graph:
        loss = checkpoint(lambda x: x.exp().sin(), x).sum()
        loss.backward(retain_graph=True)
    assert [action.name().split("(")[0] for action in graph] == ["Exp", "Sin", "Sum"]


@pytest.mark.parametrize("observer", [lightgrad.profile, detect_anomaly])
def test_under_an_observer(observer):
    def scenario(call):
        x = leaf(4)
        with observer():
            return grad(call(lambda x: x.exp().sin() * x, x).sum(), x)

    assert_same_with_and_without(scenario)


def test_random_draws_repeat_and_the_stream_goes_on():
    def scenario(call):
        x, own = leaf(50), lightgrad.Generator().manual_seed(3)
        y = call(lambda x, own: F.dropout(x, 0.5).sin() * lightgrad.rand(50, generator=own), x, own)
        between = lightgrad.rand(3)
        y.sum().backward()
        return x.grad, between, lightgrad.rand(3), lightgrad.rand(3, generator=own)

    assert_same_with_and_without(scenario)


def test_without_preserve_rng_state_other_draws_raise():
    x = lightgrad.ones(50, requires_grad=True)
    y = checkpoint(lambda x: x * lightgrad.rand(50), x, preserve_rng_state=False)
    with pytest.raises(AutogradError, match="preserve_rng_state"):
        y.sum().backward()


CHANGES = {
    "in place": lambda x: x.add_(1),
    "through a view": lambda x: x[1:].zero_(),
    "through data": lambda x: x.data.mul_(2),
    "by new data": lambda x: setattr(x, "data", lightgrad.zeros_like(x)),
}


@pytest.mark.parametrize(
    ("victim", "change"), [*product(["argument", "parameter", "constant"], CHANGES), ("by_data", "in place")]
)
def test_changed_outside_tensor_raises(victim, change):
    tensors = {"argument": leaf(3), "parameter": leaf(3), "constant": leaf(3).detach(), "by_data": leaf(3)}

    def function(x):  # no op saves any of the four, so only the checkpoint can notice
        return (x + tensors["parameter"] + tensors["constant"] + tensors["by_data"].data).sin()

    loss = checkpoint(function, tensors["argument"]).sum()
    with lightgrad.no_grad():
        CHANGES[change](tensors[victim])
    with pytest.raises(AutogradError, match="modified in place after the forward pass"):
        loss.backward()


@pytest.mark.parametrize("read", [lightgrad.argmax, lambda x: x.item(), lambda x: float(x.numpy()[0])])
def test_changed_tensor_that_was_read_from_python_raises(read):
    setting = lightgrad.ones(1)
    loss = checkpoint(lambda x: x * read(setting), leaf(3)).sum()
    setting.zero_()
    with pytest.raises(AutogradError, match="modified in place"):
        loss.backward()


def test_changed_mask_raises():
    q, mask = leaf(1, 1, 3, 4), lightgrad.ones(3, 3).bool()
    loss = checkpoint(lambda q: F.scaled_dot_product_attention(q, q, q, mask), q).sum()
    mask[0, 1] = False
    with pytest.raises(AutogradError, match="modified in place"):
        loss.backward()


def test_a_lambda_that_sees_another_block_the_second_time_raises():
    hidden = lightgrad.randn(1, 2)
    for block in (nn.Linear(2, 2), nn.Linear(2, 2)):
        hidden = checkpoint(lambda h: block(h).tanh(), hidden)  # noqa: B023
    with pytest.raises(AutogradError, match="other activations"):
        hidden.sum().backward()


def test_replaced_parameter_raises():
    layer = nn.Linear(2, 2)
    loss = checkpoint(layer, lightgrad.ones(1, 2, requires_grad=True)).sum()
    layer.weight = nn.Parameter(lightgrad.zeros(2, 2))
    with pytest.raises(AutogradError, match="other activations"):
        loss.backward()


def test_an_argument_that_is_never_used_causes_no_alarm():
    assert_same_with_and_without(lambda call: grad(call(lambda x, _: x.sin(), x := leaf(1), leaf(2)), x))


def test_frozen_parameter_raises():
    a, b = leaf(3), leaf(3).detach()
    loss = checkpoint(lambda: a * b).sum()
    a.requires_grad, b.requires_grad = False, True
    with pytest.raises(AutogradError, match="requires_grad"):
        loss.backward()


def test_result_may_be_changed_in_place():
    x = leaf(3)
    checkpoint(lightgrad.exp, x).mul_(2).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * np.exp(x.detach().numpy()), rtol=1e-12)


def test_running_statistics_cause_no_alarm_and_count_each_batch_once():
    def scenario(call):
        linear, mean, variance = nn.Linear(4, 4), lightgrad.zeros(4), lightgrad.ones(4)

        def block(x):
            return F.dropout(F.batch_norm(linear(x), mean, variance, training=True), 0.2).tanh()

        call(block, call(block, lightgrad.randn(6, 4))).square().sum().backward()
        return linear.weight.grad, mean, variance

    assert_same_with_and_without(scenario)


def test_activations_from_state_that_the_function_updates_raise():
    step = lightgrad.zeros(1)
    loss = checkpoint(lambda x: x * (step.add_(1) + 1), leaf(3)).sum()
    with pytest.raises(AutogradError, match="both modifies"):
        loss.backward()


def test_function_that_modifies_its_argument_raises():
    loss = checkpoint(lambda x: x.mul_(2).sin(), leaf(3) + 1).sum()
    with pytest.raises(AutogradError, match="both modifies"):
        loss.backward()


def test_overwritten_intermediate_raises():
    loss = checkpoint(lambda x: x.exp().add_(1), leaf(3)).sum()
    with pytest.raises(AutogradError, match="modified in place after an op had saved it"):
        loss.backward()


def test_harmless_writes_inside():
    def function(x):
        rows = lightgrad.zeros(2, 3, dtype=x.dtype)
        rows[0], rows[1] = x.sin(), (x + 1).relu_()
        return rows.tanh()

    def scenario(call):
        x = leaf(3)
        return grad(call(function, x).sum(), x)

    assert_same_with_and_without(scenario)


@pytest.mark.parametrize("second", [lambda x: x.exp().exp(), lambda x: x + 1, lambda x: x[:1].exp()])
def test_function_that_does_something_else_raises(second):
    runs = [second, lightgrad.exp]
    loss = checkpoint(lambda x: runs.pop()(x), leaf(3)).sum()
    with pytest.raises(AutogradError, match="same each time"):
        loss.backward()


def test_error_in_the_function_leaves_the_thread_as_it_was():
    x = leaf(3)
    with pytest.raises(ZeroDivisionError):
        checkpoint(lambda x: (x.exp(), 1 / 0), x)
    assert (x @ x).grad_fn.lhs_data is x._buffer


ACTIVATION = 1 << 16  # bytes


def tanh_chain(x):
    for _ in range(8):
        x = x.tanh()
    return x


def activations_held(forward, **backward_options):
    """How many activations there are after the forward pass, and at the peak."""
    x = lightgrad.randn(ACTIVATION // 4, requires_grad=True)
    gc.collect()
    allocator.empty_cache()
    start = allocator.statistics()["used"]
    loss = forward(x).sum()
    kept = allocator.statistics()["used"] - start
    loss.backward(**backward_options)
    return kept // ACTIVATION, (allocator.statistics()["peak"] - start) // ACTIVATION


def eight_times(call, function):
    def forward(x):
        for _ in range(8):
            x = call(function, x)
        return x

    return forward


@pytest.mark.parametrize("retain_graph", [False, True])
def test_memory_drops(retain_graph):
    assert activations_held(eight_times(directly, tanh_chain))[0] == 64
    kept, peak = activations_held(eight_times(checkpoint, tanh_chain), retain_graph=retain_graph)
    assert kept == 7
    assert peak <= 7 + 8 + 4 + 7 * retain_graph  # boundaries, one segment, gradients, each segment's first


def test_nested_checkpoints_keep_only_the_outer_arguments():
    kept, peak = activations_held(lambda x: checkpoint(eight_times(checkpoint, tanh_chain), x))
    assert kept == 0 and peak <= 7 + 8 + 4


def test_recomputed_values_go_as_they_are_used():
    x = lightgrad.randn(ACTIVATION // 4, requires_grad=True)
    used = []

    def function(x):
        for _ in range(8):
            x = x.tanh()
            x.register_hook(lambda grad: used.append(allocator.statistics()["used"] // ACTIVATION))
        return x

    checkpoint(function, x).sum().backward()
    assert np.diff(used[1:]).tolist() == [-1] * 6


def test_cycle_through_the_function_is_collected():
    class Owner:
        def forward(self, x):
            return x.exp()

    owner = Owner()
    owner.result = checkpoint(owner.forward, leaf(3))
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_a_chain_in_segments_runs_all_but_the_last_again():
    calls, x = [], lightgrad.ones(1, requires_grad=True)
    functions = [lambda x, number=number: calls.append(number) or x * x for number in range(5)]
    checkpoint_sequential(functions, 2, x, use_reentrant=False).backward()
    assert calls == [0, 1, 2, 3, 4, 0, 1] and x.grad.item() == 32


def test_each_run_has_its_context():
    events, x = [], lightgrad.ones(1, requires_grad=True)

    @contextmanager
    def noting(name):
        yield events.append(name)

    y = checkpoint(lightgrad.sin, x, context_fn=lambda: (noting("first"), noting("second")), debug=False)
    assert events == ["first"]
    y.backward()
    assert events == ["first", "second"]
