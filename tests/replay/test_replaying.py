"""Arguments, results, gradients, errors and limits of compiled calls."""

import collections
import copy
import gc
import pickle
import threading
import weakref

import pytest

import lightgrad
from lightgrad import func, nn, optim
from lightgrad.errors import AutogradError, UnsupportedError
from lightgrad.nn import _hooks
from lightgrad.nn import functional as F

from .twins import CALLS, compare, replays


def assert_replayed(program, at_least=1):
    for function in compare(program):
        assert replays(function) >= at_least, lightgrad.compile.explain(function)


def warmed(function, *arguments):
    compiled = lightgrad.compile(function)
    for _ in range(CALLS):
        compiled(*arguments)
    assert replays(compiled), lightgrad.compile.explain(compiled)
    return compiled


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.block(self.words(tokens)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells, self.head = nn.LSTM(4, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.cells(x)[0][:, -1])


def dense():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


def convolutional():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(*layers)


MODELS = {
    "dense": (dense, lambda: lightgrad.randn(6, 4)),
    "convolutional": (convolutional, lambda: lightgrad.randn(6, 1, 6, 6)),
    "attending": (Attending, lambda: lightgrad.randint(10, (6, 5))),
    "recurrent": (Recurrent, lambda: lightgrad.randn(6, 5, 4)),
}
OPTIMIZERS = [optim.AdamW, lambda params: optim.SGD(params, 0.1, momentum=0.9), optim.RMSprop, optim.NAdam]


@pytest.mark.parametrize(("name", "make_optimizer"), list(zip(MODELS, OPTIMIZERS, strict=True)))
@pytest.mark.parametrize("clears_first", [True, False])
def test_training_steps_replay_while_the_rate_changes(name, make_optimizer, clears_first):
    make_model, make_batch = MODELS[name]

    def program(compile):
        model = make_model()
        optimizer = make_optimizer(model.parameters())
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @compile
        def step(x, labels):
            if clears_first:
                optimizer.zero_grad()
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if clears_first:
                return loss
            model.zero_grad()
            return loss.item()

        for _ in range(10):
            yield (
                step(make_batch(), lightgrad.randint(3, (6,))),
                list(model.parameters()),
                list(model.buffers()),
            )
            schedule.step()
        yield [x._version for x in model.parameters()]

    assert_replayed(program, 6)


def test_gradients_accumulate_over_replays():
    def program(compile):
        model = dense()
        function = compile(lambda x: model(x).square().mean().backward())
        for turn in range(12):
            function(lightgrad.randn(2, 4))
            yield list(model.parameters())
            if turn % 2:
                model.zero_grad()

    assert_replayed(program, 6)


@pytest.mark.parametrize("name", ["dense", "attending", "recurrent"])
def test_gradients_flow_through_a_replayed_module(name):
    make_model, make_batch = MODELS[name]

    def program(compile):
        model = make_model()
        function, optimizer = compile(model), optim.SGD(model.parameters(), 0.1)
        for _ in range(CALLS):
            optimizer.zero_grad()
            loss = (function(make_batch()) * function(make_batch())).mean() / 10
            loss.backward(retain_graph=True)
            loss.backward()
            optimizer.step()
            yield loss, list(model.parameters())

    assert_replayed(program, 6)


def test_an_input_that_comes_from_another_gets_its_gradient_once():
    def program(compile):
        weight = lightgrad.randn(3, requires_grad=True)
        function = compile(lambda a, b: (a * b).sin() * weight)
        for _ in range(CALLS):
            a = weight * 2
            function(a, a.exp()).sum().backward()
            yield weight

    assert_replayed(program)


def test_second_derivatives_of_a_replayed_call_have_its_draws():
    def program(compile):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 1))
        function = compile(model)
        for turn in range(CALLS + 4):
            x = lightgrad.randn(2, 4, requires_grad=True)
            (slope,) = lightgrad.autograd.grad(function(x).sum(), x, create_graph=turn >= CALLS)
            if turn >= CALLS:
                slope.square().sum().backward()
            yield slope, list(model.parameters())

    assert_replayed(program)


def test_a_second_derivative_after_a_change_is_refused():
    factor, x = [2.0], lightgrad.ones(2, requires_grad=True)
    y = warmed(lambda x: (x * factor[0]).sin(), x)(x)
    factor[0] = 3.0
    with pytest.raises(AutogradError, match="what it uses has changed"):
        lightgrad.autograd.grad(y.sum(), x, create_graph=True)


def test_backward_refuses_what_has_been_changed_or_freed():
    weight = lightgrad.ones(2, requires_grad=True)
    function = warmed(lambda: (weight * weight).exp())
    y = function()
    y.sum().backward()
    with pytest.raises(AutogradError, match="freed"):
        y.sum().backward()
    for changed in (lambda y: y, lambda y: weight):
        y = function()
        with lightgrad.no_grad():
            changed(y).add_(1)
        with pytest.raises(AutogradError, match="in-place"):
            y.sum().backward()


def test_a_backward_pass_inside_reaches_the_graph_outside():
    def program(compile):
        weight, function = lightgrad.ones(2, requires_grad=True), compile(lambda x: x.sum().backward())
        for _ in range(CALLS):
            function(weight + 1)
            yield weight

    compare(program)


def test_transforms_work_inside_and_outside():
    def program(compile):
        inner = compile(lambda x: (x * x.sin()).sum())
        outer = compile(lambda x: (func.vmap(func.grad(inner))(x), func.hessian(inner)(x[0])))
        for _ in range(CALLS):
            x = lightgrad.randn(3, 2)
            yield inner(x[0]), func.grad(inner)(x[0]), func.vmap(inner)(x), outer(x)

    assert_replayed(program)


def test_aliased_arguments():
    def update(a, b):
        a.mul_(2)
        return a + b, a is b

    def program(compile):
        function = compile(update)
        for choose in (
            lambda x: (x[:3], x[3:]),
            lambda x: (x[:3], x[:3]),
            lambda x: (x[:3],) * 2,
            lambda x: (x[:3], x[1:4]),
            lambda x: (x[1:4], x[:3]),
            lambda x: (x[::2], x[1::2]),
        ):
            for _ in range(3):
                x = lightgrad.rand(6)
                yield function(*choose(x)), x

    assert_replayed(program, 6)


def test_results_keep_their_structure_and_their_aliases():
    pair = collections.namedtuple("pair", "first second")

    def parts(x, *, scale):
        y = x * scale
        return {
            "same": x,
            "view": x[1],
            "pair": pair(y, y.T),
            "twice": [y, None, 3],
            "made": lightgrad.arange(2),
        }

    def program(compile):
        function = compile(parts)
        for _ in range(CALLS):
            result = function(x := lightgrad.rand(2, 2), scale=2)
            for name in ("view", "made"):
                result[name].add_(1)
            result["pair"].second.add_(1)
            yield result, x, result["same"] is x, result["twice"][0] is result["pair"].first, x._version

    assert_replayed(program)


def test_a_branch_that_turns_takes_back_writes_and_draws():
    def program(compile):
        total = lightgrad.zeros(2)

        @compile
        def function(x):
            total.add_(x + lightgrad.rand(2))
            return total * 2 if x.sum() > 0 else total * lightgrad.rand(2)

        for sign in [1] * CALLS + [-1] * CALLS + [1, -1]:
            yield function(lightgrad.full((2,), float(sign))), total

    assert_replayed(program, 5)


def test_an_error_in_a_replay_is_raised_by_python_with_its_effects():
    def program(compile):
        table, uses = lightgrad.rand(3), lightgrad.zeros(())

        @compile
        def function(index):
            uses.add_(1)
            try:
                return table[index]
            except IndexError:
                return uses * 1

        for index in [0] * CALLS + [7, 1]:
            yield function(lightgrad.tensor([index])), uses

    assert_replayed(program)


def test_modes_have_plans_of_their_own():
    def program(compile):
        function = compile(nn.Linear(4, 4))
        for mode in (lightgrad.enable_grad, lightgrad.no_grad, lambda: lightgrad.autocast("cpu")):
            for _ in range(CALLS):
                with mode():
                    y = function(lightgrad.rand(2, 4))
                yield y.float(), y.dtype

    assert_replayed(program, 5)


def test_an_offset_into_the_storage_is_that_of_each_call():
    def program(compile):
        function, x = compile(lambda x: x.as_strided((2,), (1,), 2) * 1), lightgrad.rand(8)
        for start in [0] * CALLS + [1, 2]:
            yield function(x[start : start + 6])

    assert_replayed(program)


def test_the_profiler_sees_every_op():
    function = warmed(lambda x: x.exp(), x := lightgrad.ones(2))
    with lightgrad.profile() as profile:
        function(x)
    assert "Exp" in str(profile.table())


def test_threads_share_a_compiled_function():
    function, failures = lightgrad.compile(lambda x: (x @ x).tanh().sum()), []

    def work(seed):
        x = lightgrad.full((200, 200), seed * 1e-2)
        failures.extend(seed for _ in range(30) if not function(x).allclose((x @ x).tanh().sum()))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert not failures
    assert replays(function)


def test_plans_are_bounded_and_hold_no_tensor():
    function = lightgrad.compile(lambda x: x + 1, fullgraph=True)
    for size in range(1, 30):
        x = lightgrad.ones(size)
        results = [function(x) for _ in range(3)]
    assert lightgrad.compile.explain(function).count("a plan of") == 16
    references = [weakref.ref(x), weakref.ref(results[-1])]
    del x, results
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_fullgraph_raises_with_the_line():
    def function(x):
        return x.numpy()

    with pytest.raises(UnsupportedError, match=f"{__file__}:{function.__code__.co_firstlineno + 1}: "):
        lightgrad.compile(function, fullgraph=True)(lightgrad.ones(1))


def test_a_compiled_module_stands_for_its_original(torch):
    model = dense()
    compiled = lightgrad.compile(model, mode="reduce-overhead", dynamic=False)
    theirs = torch.nn.Sequential(
        torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Linear(8, 3)
    )
    assert list(compiled.state_dict()) == list(torch.compile(theirs, backend="eager").state_dict())
    compiled.eval().note = 1
    assert (model.training, compiled.training, model.note, compiled._orig_mod) == (False, False, 1, model)
    compiled._orig_mod = nn.Identity()
    assert compiled(x := lightgrad.ones(1)) is x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_copy_of_a_compiled_module_has_its_own_weights(duplicate, in_place):
    model, x = nn.Linear(2, 2), lightgrad.ones(2)
    compiled = model.compile() or model if in_place else lightgrad.compile(model)
    for _ in range(CALLS):
        before = compiled(x)
    assert replays(compiled)
    other = duplicate(compiled)
    nn.init.zeros_(model.weight)
    assert other(x).equal(before)
    assert compiled(x).equal(model.bias)


@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_compiled_module_runs_each_hook_once_and_a_forward_that_is_set(duplicate, in_place):
    model, x, seen = nn.Identity(), lightgrad.ones(1), []
    compiled = duplicate(model.compile() or model if in_place else lightgrad.compile(model))
    compiled.compile()
    for call in (compiled, lambda x: compiled(input=x), nn.Sequential(compiled)):
        assert [call(x).item() for _ in range(CALLS)] == [1] * CALLS
        with compiled.register_forward_hook(lambda module, args, output: output * 2):
            assert call(x).item() == 2
    with _hooks.register_module_forward_pre_hook(lambda module, args: seen.append(module)):
        compiled(x)
    assert len(seen) == 1
    compiled.forward = lambda x: x * 3
    assert compiled(x).item() == 3


@pytest.mark.parametrize(
    "call_with",
    [
        lambda function, turn: function(lightgrad.ones(1), turn),
        lambda function, turn: function(lightgrad.ones(1 + turn), 1),
        lambda function, turn: function(lightgrad.ones(1 + turn % 50), 1),
    ],
)
def test_calls_that_seldom_repeat_soon_stop_being_recorded(call_with):
    function = lightgrad.compile(lambda x, factor: x * factor)
    for turn in range(1000):
        call_with(function, turn)
    assert 1 <= lightgrad.compile.explain(function).count("a plan of") < 16


def test_calls_that_log_leave_the_others_replayed():
    def program(compile):
        log = []

        @compile
        def function(x, logs):
            y = x.exp()
            if logs:
                log.append(y.sum().item())
            return y

        for turn in range(300):
            yield function(lightgrad.rand(2), turn % 10 == 0), list(log)

    assert_replayed(program, 260)


def test_explain_names_the_list_that_grows():
    log, model = [], dense()
    function = lightgrad.compile(lambda x: log.append(model(x).shape))
    for _ in range(CALLS):
        function(lightgrad.ones(4))
    assert lightgrad.compile.explain(function).endswith("it changes log")


def test_a_call_that_runs_no_python_is_replayed():
    assert warmed(lightgrad.exp, lightgrad.ones(1))(lightgrad.zeros(1)).item() == 1


def test_a_function_is_replayed_again_once_its_calls_settle():
    function, x = lightgrad.compile(lambda x, factor: x * factor), lightgrad.ones(1)
    for turn in range(1000):
        function(x, turn)
    assert not replays(function)
    assert any([function(x, -1) for _ in range(1000)] and replays(function) for _ in range(100_000))
    assert function(x, -1).item() == -1


def test_a_decorated_method_and_bad_arguments():
    class Scaled(nn.Module):
        @lightgrad.compile(dynamic=True)
        def forward(self, x):
            return x * self.factor

    first, second = Scaled(), Scaled()
    first.factor, second.factor = 2, 3
    assert [model(lightgrad.ones(1)).item() for model in [first] * CALLS + [second]] == [2] * CALLS + [3]
    assert replays(first.forward)
    assert lightgrad.compile(first, disable=True) is first
    with pytest.raises(TypeError, match="expected a function or a module"):
        lightgrad.compile(3)
    with pytest.raises(UnsupportedError, match="backend"):
        lightgrad.compile(first, backend=print)
    with pytest.raises(TypeError, match="full_graph"):
        lightgrad.compile(first).compile(full_graph=True)
