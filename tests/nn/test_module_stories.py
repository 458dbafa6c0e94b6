"""Module as libraries subclass, wrap and inspect it. Each story runs under both libraries."""

import copy
from collections import OrderedDict

import pytest

import lightgrad as lg

STORIES = []


def story(function):
    STORIES.append(function)
    return function


def values(module):
    return {key: x.tolist() if hasattr(x, "tolist") else x for key, x in module.state_dict().items()}


def layer_of(lib, weight=1.0, cls=None):
    layer = (cls or lib.nn.Linear)(1, 1)
    lib.nn.init.constant_(layer.weight, weight)
    lib.nn.init.zeros_(layer.bias)
    return layer


def outcome(call):
    try:
        return call()
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        return next(c for c in (AttributeError, KeyError, TypeError, RuntimeError) if isinstance(error, c))


@story
def writes_to_the_registries(lib):
    layer, x = layer_of(lib), lib.ones(1)
    model = lib.nn.ModuleDict({"layer": layer})
    layer._parameters["weight"] = lib.full((1, 1), 2.0)
    layer._buffers["count"] = lib.zeros(1)
    yield layer(x).item(), layer.count.item(), values(layer)
    layer._parameters = OrderedDict(weight=lib.nn.Parameter(lib.full((1, 1), 3.0)), bias=None)
    layer._non_persistent_buffers_set.add("count")
    yield layer(x).item(), values(layer)
    del layer._parameters["weight"]
    yield hasattr(layer, "weight")
    layer.weight = lib.full((1, 1), 4.0)
    yield layer(x).item(), values(layer)
    model._modules["layer"] = layer_of(lib, 5)
    yield model.layer(x).item(), values(model)


@story
def a_registry_with_its_own_lookup(lib):
    class Doubling(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    layer = layer_of(lib)
    layer._parameters = Doubling(layer._parameters)
    yield layer(lib.ones(1)).item()


@story
def writes_to_the_instance_dict(lib):
    layer, x = layer_of(lib), lib.ones(1)
    yield [name for name in vars(layer) if name in ("weight", "bias")], "weight" in dir(layer)
    vars(layer)["weight"] = lib.full((1, 1), 2.0)
    yield layer(x).item(), values(layer)
    layer.weight = lib.nn.Parameter(lib.full((1, 1), 3.0))
    yield layer(x).item(), values(layer)
    layer.__dict__ = dict(vars(layer_of(lib, 4)))
    yield layer(x).item(), values(layer)


@story
def a_shallow_copy(lib):
    layer = layer_of(lib)
    other = copy.copy(layer)
    other.weight = lib.nn.Parameter(lib.full((1, 1), 2.0))
    other.register_buffer("b", lib.ones(1))
    other.double()
    yield [(m(lib.ones(1).double()).item(), values(m), str(m.b.dtype)[-7:]) for m in (layer, other)]


@story
def assignments(lib):
    makers = [lambda: lib.nn.Parameter(lib.ones(1)), lib.nn.Tanh, lambda: lib.ones(1), lambda: None, int]
    for first in ("parameter", "buffer", "module", "plain"):
        for make in makers:
            m = layer_of(lib)
            if first == "buffer":
                m.register_buffer("a", lib.ones(1), persistent=False)
            else:
                m.a = {"parameter": makers[0], "module": makers[1], "plain": int}[first]()
            result = outcome(lambda m=m, make=make: setattr(m, "a", make()))
            yield result, list(m._parameters), list(m._buffers), list(m._modules), list(values(m))
            yield "a" in vars(m), type(m.a).__name__


@story
def a_forwarding_wrapper(lib):
    class Wrapper(lib.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner
            self.gain = lib.nn.Parameter(lib.ones(1))

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(super().__getattr__("inner"), name)

        def forward(self, x):
            return self.inner(x) * self.gain

    wrapper = copy.deepcopy(Wrapper(layer_of(lib, 2)))
    yield wrapper(lib.ones(1)).item(), wrapper.in_features, wrapper.weight.item(), values(wrapper)


@story
def overridden_lookups_and_calls(lib):
    class Masked(lib.nn.Linear):
        def __getattr__(self, name):
            return super().__getattr__(name) * 3

    class Watched(lib.nn.Linear):
        def __getattribute__(self, name):
            return (lambda x: x + 9) if name == "forward" else super().__getattribute__(name)

    class Shifted(lib.nn.Linear):
        def _call_impl(self, *args, **kwargs):
            return super()._call_impl(*args, **kwargs) + 1

    class Late(lib.nn.Linear):
        pass

    class Backwards(lib.nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    layers = [layer_of(lib, 2) for _ in range(6)]
    for layer, cls in zip(layers, (Masked, Watched, Shifted, Late), strict=False):
        layer.__class__ = cls
    layers[4].forward = lambda x: x - 7
    layers[5]._call_impl = lambda x: x - 8
    Late.__call__ = lambda self, x: x * 100
    yield [(layer(lib.ones(1)).item(), lib.nn.Sequential(layer)(lib.ones(1)).item()) for layer in layers]
    yield Backwards(*layers[2:])(lib.ones(1)).item(), Backwards(*layers)[2:4](lib.ones(1)).item()


@story
def a_weight_made_by_a_hook_or_a_property(lib):
    layer = layer_of(lib, 2)
    layer.v = lib.nn.Parameter(layer._parameters.pop("weight").data)
    layer.register_forward_pre_hook(lambda m, args: setattr(m, "weight", m.v * m.v))
    layer(lib.ones(1)).sum().backward()
    yield layer.v.grad.item(), values(layer)
    layer._forward_pre_hooks.clear()
    del layer.weight
    layer.__class__ = type("Cubed", (type(layer),), {"weight": property(lambda m: m.v**3)})
    yield layer(lib.ones(1)).item(), layer._get_name()


@story
def a_convolution_with_adapted_weights(lib):
    class Signs(lib.nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, weight.abs().sign(), None)

    yield Signs(1, 1, 2, padding=1, padding_mode="circular")(lib.arange(3.0).view(1, 1, 3)).tolist()


@story
def overridden_state(lib):
    log = []

    class Child(lib.nn.Linear):
        _version, note = 7, "new"

        def get_extra_state(self):
            return {"note": self.note}

        def set_extra_state(self, state):
            self.note = state["note"]

        def state_dict(self, *args, **kwargs):
            log.append(("state_dict", args, list(kwargs)))
            return super().state_dict(*args, **kwargs)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "w"] = destination.pop(prefix + "weight")

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            log.append((list(state), prefix, metadata, copy.deepcopy(rest)))
            state[prefix + "weight"] = state.pop(prefix + "w")
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            log.append(self.weight.item())

    source, target = (lib.nn.Sequential(layer_of(lib), layer_of(lib, w, Child)) for w in (2, 3))
    source[1].note = "trained"
    state = source.state_dict()
    yield dict(state._metadata), tuple(target.load_state_dict(state)), list(state), values(target), log
    del state["1._extra_state"]
    state["0._extra_state"] = state["2.x"] = state["0.weight.x"] = 1
    yield [sorted(keys) for keys in target.load_state_dict(state, strict=False)]


@story
def state_hooks(lib):
    log, model = [], lib.nn.Sequential(layer_of(lib, 2))

    def renamed(module, state, prefix, *rest):
        state[prefix + "weight"] = state.pop(prefix + "w")
        log.append(module is model[0])

    layer = model[0]
    layer.register_state_dict_pre_hook(lambda m, *rest: log.append(rest))
    layer.register_state_dict_post_hook(
        lambda m, s, prefix, _: s.update({prefix + "w": s.pop(prefix + "weight")})
    )
    model._register_state_dict_hook(lambda m, state, *_: {k: v for k, v in state.items() if "bias" not in k})
    layer.register_load_state_dict_pre_hook(renamed)
    layer._register_load_state_dict_pre_hook(lambda state, prefix, *_: log.append(prefix))
    handle = model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear())
    yield values(model), tuple(copy.deepcopy(model).load_state_dict(model.state_dict())), log
    handle.remove()
    yield outcome(lambda: model.load_state_dict(model.state_dict()))


@story
def loading_by_assignment(lib):
    model = lib.nn.BatchNorm1d(1).requires_grad_(False)
    state = lib.nn.BatchNorm1d(1).double().state_dict()
    model.load_state_dict(state, assign=True)
    yield [x.data_ptr() == state[name].data_ptr() for name, x in model.state_dict().items()]
    yield type(model.weight).__name__, model.weight.requires_grad, state._metadata[""]["version"]


@story
def overridden_traversal_and_conversion(lib):
    class Cached(lib.nn.Linear):
        def _apply(self, fn):
            self.cache = fn(self.cache)
            return super()._apply(fn)

        def named_modules(self, *args, **kwargs):
            return ((name + "!", m) for name, m in super().named_modules(*args, **kwargs))

        def register_parameter(self, name, param):
            self.__dict__.setdefault("seen", []).append(name)
            super().register_parameter(name, param)

        def _get_name(self):
            return "Other"

    model = lib.nn.Sequential(Cached(1, 1))
    model[0].cache = lib.ones(1)
    yield model.double()[0].cache.dtype is lib.float64, model.to(lib.float32)[0].cache.dtype is lib.float32
    yield [name for name, _ in model.named_parameters()], model[0].seen, repr(model)
    yield [name for name, _ in model._named_members(lambda m: [("t", m)], prefix="p")]


@story
def what_callers_hold_is_kept(lib):
    layer, flat, weights = layer_of(lib), lib.ones(2), lib.ones(1)
    weight, optimizer = layer.weight, lib.optim.SGD(layer.parameters(), lr=0.5)
    layer.weight.grad, layer.bias.grad = flat[:1].view(1, 1), flat[1:]
    for clear in (layer.zero_grad, optimizer.zero_grad):
        clear(set_to_none=False)
        layer(lib.full((1,), 3.0)).sum().backward()
        lib.nn.utils.clip_grad_value_(layer.parameters(), 2)
        yield flat.tolist()
    grad = weight.grad
    layer.register_buffer("weights", weights)
    layer.double().load_state_dict(layer_of(lib, 4).state_dict(), strict=False)
    optimizer.step()
    yield layer.weight is weight, weight.grad is grad, grad.dtype is lib.float64, weight.item()
    yield weights.dtype is lib.float32


@story
def zeroing_a_gradient_with_a_graph(lib):
    layer = layer_of(lib, 2)
    (layer.weight.grad,) = lib.autograd.grad((layer.weight**3).sum(), layer.weight, create_graph=True)
    grad = layer.weight.grad
    layer.zero_grad(set_to_none=False)
    yield layer.weight.grad is grad, grad.requires_grad, grad.item()


@story
def a_converted_buffer_keeps_its_graph(lib):
    source, module = lib.ones(1, requires_grad=True), lib.nn.Module()
    module.register_buffer("b", source * 2)
    module.double().b.sum().backward()
    yield source.grad.item()


@story
def hooks_that_always_run(lib):
    log, layer = [], layer_of(lib)
    layer.register_forward_hook(lambda *_: log.append("plain"))
    handle = layer.register_forward_hook(lambda m, args, out: log.append(out is None), always_call=True)
    yield outcome(lambda: layer(lib.ones(5))), log, list(layer._forward_hooks_always_called) == [handle.id]
    layer._forward_hooks = OrderedDict(mine=lambda m, args, out: -out)
    yield layer(lib.ones(1)).item()


@story
def members_by_name(lib):
    model = lib.nn.Sequential(lib.nn.Sequential(lib.nn.BatchNorm1d(1)))
    yield model.get_parameter("0.0.bias") is model[0][0].bias, model.get_buffer("0.0.running_var").item()
    yield (
        outcome(lambda: model.get_parameter("0.0.running_var")),
        outcome(lambda: model.get_buffer("0.0.bias")),
    )
    model.set_submodule("0.0", lib.nn.Tanh())
    model.set_submodule("0.new", lib.nn.ReLU())
    yield repr(model), outcome(lambda: model.set_submodule("0.other", lib.nn.ReLU(), strict=True))


@story
def container_arithmetic(lib):
    a, b = lib.nn.Sequential(lib.nn.Tanh(), lib.nn.ReLU()), lib.nn.Sequential(lib.nn.Sigmoid())
    yield repr(a + b), repr(2 * a), repr(a.pop(0)), repr(a), len(lib.nn.ModuleList(a) + lib.nn.ModuleList(b))
    b *= 3
    values = lib.nn.ParameterList([lib.ones(1), None])
    values._parameters["0"] = lib.zeros(1)
    yield repr(b), len(values), values[0].item(), values[1]


@story
def cooperative_bases_and_pickling(lib):
    class Mixin:
        def __init__(self, tag):
            self.tag = tag

    class Both(lib.nn.Module, Mixin):
        call_super_init = True

        def __getstate__(self):
            state = super().__getstate__()
            del state["tag"]
            return state

        def __setstate__(self, state):
            super().__setstate__(state)
            self.tag = "restored"

    module = Both("made")
    yield copy.deepcopy(module).tag, module.tag, outcome(lambda: lib.nn.Module(1))
    yield sorted(vars(lib.nn.Module()))


@story
def a_state_without_the_count_of_batches(lib):
    layer = lib.nn.BatchNorm1d(1)
    state = layer.state_dict()
    del state["num_batches_tracked"]
    layer(lib.ones(2, 1))
    yield (
        outcome(lambda: layer.load_state_dict(state)),
        tuple(layer.load_state_dict(dict(state))),
        values(layer),
    )


@story
def to_meta_and_back(lib):
    layer = lib.nn.BatchNorm1d(1)
    weight, state = layer.weight, lib.nn.BatchNorm1d(1).state_dict()
    with lib.device("meta"):
        yield layer.to("cpu", lib.float64, True).to_empty(device="cpu").weight is weight
    yield layer.to("meta").weight is weight, weight.is_meta, layer.weight.is_meta, layer.running_var.is_meta
    yield outcome(layer.cpu), layer.to_empty(device="cpu").weight.requires_grad
    yield (
        tuple(layer.load_state_dict(state)),
        values(layer),
        lib.nn.utils.skip_init(lib.nn.GRUCell, 1, 1).bias_hh.is_meta,
    )


@story
def a_parameter_dict(lib):
    table = lib.nn.ParameterDict({"b": lib.ones(1), "a": lib.nn.Parameter(lib.zeros(1))})
    table.update([("z", lib.ones(2)), ("note", 5)])
    yield list(table), list(reversed(table)), values(table), table.get("x", 1), table.setdefault("note", 6)
    yield (
        table.popitem(),
        table.pop("b").item(),
        list(table | table.fromkeys("qp")),
        list(table.copy().keys()),
    )
    table.clear()
    yield len(table), values(table), outcome(table.popitem), outcome(lambda: table["a"])


@story
def buffers_by_assignment(lib):
    module = lib.nn.Module()
    module.kept, module.dropped = lib.nn.Buffer(lib.ones(1)), lib.nn.Buffer(lib.ones(1), persistent=False)
    module.dropped = module.dropped + 1
    yield list(module._buffers), values(copy.deepcopy(module)), isinstance(module.kept, lib.nn.Buffer)
    module.register_buffer("count", lib.ones(1).long())
    yield module.type(lib.float64).count.dtype is lib.float64


@story
def subclasses_of_parameter(lib):
    class Tagged(lib.nn.Parameter):
        def __new__(cls, data, requires_grad=True, tag=0):
            made = super().__new__(cls, data * 2, requires_grad)
            made.tag = tag
            return made

    class Quantised(lib.nn.Parameter):
        def __new__(cls, size):
            return lib.Tensor._make_subclass(cls, lib.ones(size).char(), False)

    class Noted(lib.nn.Parameter):
        def __init__(self, data, requires_grad):
            super().__init__()
            self.note = "n"

    module = lib.nn.Module()
    module.a, module.b, module.c = Tagged(lib.ones(1), tag=3), Quantised(2), Noted(lib.ones(1), False)
    yield values(module), module.a.tag, module.c.note, [x.requires_grad for x in module.double().parameters()]
    yield type(module.a).__name__, type(module.a + 1).__name__


@story
def lazy_layers(lib):
    def made():
        layers = lib.nn.LazyConv1d(4, 3, groups=2), lib.nn.LazyBatchNorm1d(), lib.nn.LazyConvTranspose1d(3, 2)
        return lib.nn.Sequential(*layers, lib.nn.LazyLinear(2, bias=False))

    model, x = made().double(), lib.randn(2, 6, 5).double()
    weight = model[0].weight
    yield list(model.state_dict()), repr(weight), outcome(lambda: weight.shape), repr(model[3])
    yield tuple(model.load_state_dict(made().state_dict())), model(x).shape, model[0].weight is weight
    yield repr(model), type(weight).__name__, [tuple(value.shape) for value in model.state_dict().values()]
    other = made().double()
    other.load_state_dict(model.state_dict())
    yield other.eval()(x).equal(model.eval()(x)), type(other[3]).__name__, other[3].in_features
    norm = lib.nn.LazyInstanceNorm1d()
    yield norm(x.float()).shape, repr(norm), list(norm.state_dict())


@pytest.mark.parametrize("tell", STORIES, ids=lambda function: function.__name__)
def test_as_in_pytorch(torch, tell):
    for ours, theirs in zip(tell(lg), tell(torch), strict=True):
        assert ours == theirs
