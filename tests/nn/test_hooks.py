import copy
import pickle
import sys
import weakref

import pytest

import lightgrad
from lightgrad import nn


def hooked_calls(lib):
    """What a module with every kind of hook does, as its hooks come and go."""

    class Affine(lib.nn.Module):
        def forward(self, x, shift=0):
            return 2 * x + shift

    module, log = Affine(), []
    handles = [
        module.register_forward_pre_hook(lambda m, args: args[0] + 1),
        module.register_forward_pre_hook(lambda m, args: log.append((m is module, args)), prepend=True),
        module.register_forward_pre_hook(lambda m, args, kwargs: (args, {"shift": 100}), with_kwargs=True),
        module.register_forward_hook(lambda m, args, out: -out),
        module.register_forward_hook(lambda m, *seen: log.append(seen), prepend=True, with_kwargs=True),
    ]
    log.append(module.forward(1))  # runs no hook
    for handle in handles:
        log.append(module(3, shift=10))
        handle.remove()
        handle.remove()
    once = module.register_forward_hook(lambda m, args, out: once.remove() or 0)
    with module.register_forward_hook(lambda m, args, out: out + 0.5):
        log += [module(1), module(1)]
    return [*log, module(1)]


def test_hooks_act_as_in_pytorch(torch):
    assert hooked_calls(lightgrad) == hooked_calls(torch)


def python_calls(module):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        module(None)
    finally:
        sys.setprofile(None)
    return names


def test_a_module_without_hooks_runs_only_its_forward():
    module, other = nn.Identity(), nn.Identity()
    with module.register_forward_hook(lambda *_: None):
        assert python_calls(other) == ["forward"]
    assert python_calls(module) == ["forward"]


def test_a_subclass_may_wrap_the_call():
    class Twice(nn.Identity):
        def __call__(self, x):
            return super().__call__(x) + nn.Module.__call__(self, x)

    module = Twice()
    module.register_forward_hook(lambda module, args, output: output + 1)
    assert module(1) == 4


def add_bias_again(module, args, output):
    return output + module.bias


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_the_hooks_of_a_copy_act_on_the_copy(duplicate):
    layer = nn.Linear(1, 1)
    layer.register_forward_hook(add_bias_again)
    other = duplicate(layer)
    nn.init.constant_(layer.bias, 1)
    nn.init.constant_(other.bias, 5)
    assert (layer(lightgrad.zeros(1)).item(), other(lightgrad.zeros(1)).item()) == (2, 10)


def test_hooks_do_not_keep_their_module_alive():
    layer = nn.Linear(1, 1)
    layer.register_forward_hook(add_bias_again)
    reference = weakref.ref(layer)
    del layer
    assert reference() is None


def test_copies_keep_tied_parameters_tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other[0].weight is other[1].weight is next(other.parameters()) is not model[0].weight
        assert type(other[0].weight) is nn.Parameter and other[0].weight.equal(model[0].weight)
