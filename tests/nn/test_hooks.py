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


def backward_story(lib):
    class Pair(lib.nn.Module):
        def forward(self, x, number, y):
            return x * y * number, "text", x + y

    def note(module, *groups):
        log.append([[grad if grad is None else grad.tolist() for grad in grads] for grads in groups])

    log, module = [], Pair()
    module.register_full_backward_pre_hook(lambda m, grads: (grads[0] * 10, *grads[1:]))
    module.register_full_backward_hook(lambda m, grads, _: (grads[0] + 1, *grads[1:]))
    module.register_full_backward_hook(note, prepend=True)
    x, y = lib.tensor([2.0], requires_grad=True), lib.tensor([3.0], requires_grad=True)
    module(x, 5, y)[0].sum().backward()
    product, _, total = module(x, 5, y.detach())
    (grad,) = lib.autograd.grad(product * total, x, create_graph=True)
    grad.backward()
    layer = lib.nn.Embedding(2, 1)
    layer.register_full_backward_hook(note)
    layer(lib.tensor([1])).sum().backward()
    return log, x.grad.item(), y.grad.item()


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_backward_hooks_act_as_in_pytorch(torch):
    assert backward_story(lightgrad) == backward_story(torch)


def test_a_hooked_module_may_write_to_its_input():
    layer, x = nn.ReLU(inplace=True), lightgrad.tensor([-1.0, 2.0, 3.0], requires_grad=True)
    layer.register_backward_hook(lambda module, grad_input, _: (grad_input[0].clamp(min=0),))
    hidden = x * 1
    layer(hidden).backward(lightgrad.tensor([1.0, -1.0, 4.0]))
    assert hidden.tolist() == [0, 2, 3] and x.grad.tolist() == [0, 0, 4]


def test_a_backward_hook_must_return_as_many_gradients():
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda module, grad_input, _: grad_input * 2)
    with pytest.raises(RuntimeError, match="tuple of 1 gradients"):
        layer(lightgrad.ones(1, requires_grad=True)).backward()


def global_story(lib, hooks):
    log, x = [], lib.ones(1, requires_grad=True)
    with (
        hooks.register_module_forward_pre_hook(lambda m, args: args[0] + 1),
        hooks.register_module_forward_hook(lambda m, args, kwargs, out: out * 2, with_kwargs=True),
        hooks.register_module_full_backward_pre_hook(lambda m, grads: log.append(grads[0].item())),
        hooks.register_module_module_registration_hook(lambda m, name, child: lib.nn.Identity()),
    ):
        model = lib.nn.Sequential(lib.nn.Tanh())
        model[0].register_forward_hook(lambda m, args, out: log.append(out.item()))
        model(x).backward()
    return log, model(x).item()


def test_global_hooks_act_as_in_pytorch(torch):
    assert global_story(lightgrad, nn._hooks) == global_story(torch, torch.nn.modules.module)
