"""Whatever changes between calls, a compiled function gives what the plain one does."""

import abc
import collections
import dataclasses
import enum
import functools
import math
import os
import sys
import types
import weakref

import numpy as np
import pytest

import lightgrad
from lightgrad import nn
from lightgrad.nn import _hooks
from lightgrad.nn import functional as F

from .twins import CALLS, compare, replays

SCALE = 2.0


class Plain:
    shared = 2.0

    def __init__(self):
        self.factor = 2.0

    @property
    def twice(self):
        return 2 * self.factor

    def apply(self, x):
        return x * self.factor


class Slotted:
    __slots__ = ("factor",)


class Mode(enum.Enum):
    UP = 2
    DOWN = 3


def case(make):
    CASES[make.__name__] = make


CASES = {}  # each gives a function of one tensor, and a change to what it reads


@case
def cell():
    factor = 2.0

    def change():
        nonlocal factor
        factor = 3.0

    return lambda x: x * factor, change


@case
def global_name():
    globals()["SCALE"] = 2.0
    return lambda x: x * SCALE, lambda: globals().update(SCALE=3.0)


@case
def shadowed_builtin():
    namespace = {"__name__": "made_up"}
    exec("def function(x): return abs(x)", namespace)
    return namespace["function"], lambda: namespace.update(abs=lightgrad.sin)


@case
def sign_of_zero():
    box = [0.0]
    return lambda x: 1 / (x * box[0]), lambda: box.__setitem__(0, -0.0)


@case
def type_of_number():
    box = [1]
    return lambda x: x.long() * box[0], lambda: box.__setitem__(0, 1.0)


@case
def attribute():
    thing = Plain()
    return thing.apply, lambda: setattr(thing, "factor", 3.0)


@case
def property_of_attribute():
    thing = Plain()
    return lambda x: x * thing.twice, lambda: setattr(thing, "factor", 3.0)


@case
def class_attribute():
    kind = type("Kind", (Plain,), {})
    thing = kind()
    return lambda x: x * thing.shared, lambda: setattr(kind, "shared", 3.0)


@case
def shadowed_class_attribute():
    thing = Plain()
    return lambda x: x * thing.shared, lambda: setattr(thing, "shared", 3.0)


@case
def class_of_instance():
    thing = Plain()
    return lambda x: x * thing.shared, lambda: setattr(
        thing, "__class__", type("Other", (Plain,), {"shared": 3})
    )


@case
def slot():
    thing = Slotted()
    thing.factor = 2.0
    return lambda x: x * thing.factor, lambda: setattr(thing, "factor", 3.0)


@case
def computed_attribute():
    thing = Plain()
    return lambda x: x * getattr(thing, "rotcaf"[::-1]), lambda: setattr(thing, "factor", 3.0)


@case
def formatted_attribute():
    thing = Plain()
    return lambda x: x * float("{.factor}".format(thing)), lambda: setattr(thing, "factor", 3.0)  # noqa: UP032


@case
def absent_attribute():
    thing = Plain()
    return lambda x: x * getattr(thing, "extra", 1), lambda: setattr(thing, "extra", 3.0)


@case
def dataclass_field():
    thing = dataclasses.make_dataclass("Settings", ["mode"])(Mode.UP)
    return lambda x: x * thing.mode.value, lambda: setattr(thing, "mode", Mode.DOWN)


@case
def nested_containers():
    settings = {"layers": [(1, {"gain": 2.0})]}
    return lambda x: x * settings["layers"][0][1]["gain"], lambda: settings["layers"][0][1].update(gain=3)


@case
def longer_list():
    terms = [1.0]
    return lambda x: x * sum(terms), lambda: terms.append(2.0)


@case
def order_of_dict():
    terms = collections.OrderedDict(a=2.0, b=3.0)
    return lambda x: x * next(iter(terms.values())), lambda: terms.move_to_end("a")


@case
def set_and_deque():
    names, queue = {"a"}, collections.deque([1, 2])
    return lambda x: x * queue[0] + ("b" in names), lambda: (names.add("b"), queue.rotate())


@case
def default_argument():
    def function(x, factor=2.0, *, shift=[0]):  # noqa: B006
        return x * factor + shift[0]

    return function, lambda: function.__kwdefaults__["shift"].insert(0, 1)


@case
def code_of_function():
    def inner(x):
        return x * 2

    return lambda x: inner(x), lambda: setattr(inner, "__code__", (lambda x: x * 3).__code__)


@case
def attribute_of_function():
    def function(x):
        return x * function.factor

    function.factor = 2
    return function, lambda: setattr(function, "factor", 3)


@case
def keywords_of_partial():
    function = functools.partial(lightgrad.clamp, min=0.0)
    return function, lambda: function.keywords.update(min=0.5)


@case
def attribute_of_python_module():
    module = types.ModuleType("settings")
    module.factor = 2
    return lambda x: x * module.factor, lambda: setattr(module, "factor", 3)


@case
def imported_inside():
    module = sys.modules["made_up_settings"] = types.ModuleType("made_up_settings")
    module.factor = 2

    def function(x):
        from made_up_settings import factor

        return x * factor

    return function, lambda: setattr(module, "factor", 3)


@case
def behind_a_weak_reference():
    thing = Plain()
    reference = weakref.ref(thing)
    return lambda x: x * reference().factor, lambda: setattr(thing, "factor", 3.0)


@case
def values_of_ndarray():
    array = np.ones(4, np.float32)
    return lambda x: x * array, lambda: array.fill(3)


@case
def computed_from_ndarray():
    array = np.ones(4)
    return lambda x: x * np.sqrt(array.sum()) * math.pi, lambda: array.fill(3)


@case
def ndarray_behind_tensor():
    array = np.ones(4, np.float32)
    shared = lightgrad.from_numpy(array)
    return lambda x: x * shared, lambda: array.fill(3)


@case
def other_tensor():
    box = [lightgrad.ones(4)]
    return lambda x: x * box[0], lambda: box.__setitem__(0, lightgrad.rand(4))


@case
def data_of_tensor():
    weight = lightgrad.ones(4)
    return lambda x: x * weight, lambda: setattr(weight, "data", lightgrad.rand(1, dtype=lightgrad.float64))


@case
def attribute_of_tensor():
    weight = lightgrad.ones(4)
    weight.gain = 2
    return lambda x: x * weight * weight.gain, lambda: setattr(weight, "gain", 3)


@case
def gradient_of_tensor():
    weight = lightgrad.ones(4, requires_grad=True)
    return lambda x: x + (0 if weight.grad is None else weight.grad), lambda: weight.sum().backward()


@case
def value_that_is_read():
    switch = lightgrad.ones(())
    return lambda x: x * 2 if switch > 0 else x * 3, switch.neg_


@case
def size_of_mask():
    limit = lightgrad.ones(())
    return lambda x: x[lightgrad.arange(4) > limit], limit.zero_


@case
def default_dtype():
    lightgrad.set_default_dtype(lightgrad.float32)
    return lambda x: x * lightgrad.ones(1), lambda: lightgrad.set_default_dtype(lightgrad.float64)


@case
def submodule():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    return model, lambda: model.__setitem__(1, nn.Tanh())


@case
def parameter():
    model = nn.Sequential(nn.Linear(4, 4))
    return model, lambda: setattr(model[0], "bias", None)


@case
def frozen_parameters():
    model = nn.Linear(4, 4)
    return model, lambda: model.requires_grad_(False)


@case
def training_mode():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    return model, model.eval


@case
def setting_of_layer():
    model = nn.LeakyReLU()
    return lambda x: model(-x), lambda: setattr(model, "negative_slope", 0.5)


@case
def forward_hook():
    model = nn.Sequential(nn.Linear(4, 4))
    return model, lambda: model[0].register_forward_hook(lambda module, inputs, output: output + 1)


@case
def global_forward_hook():
    _hooks._global_forward_hooks.clear()
    model = nn.Linear(4, 4)
    return model, lambda: _hooks.register_module_forward_hook(lambda m, inputs, output: output + 1)


@case
def patched_library():
    F.tanh = TANH
    return lambda x: F.tanh(x), lambda: setattr(F, "tanh", lightgrad.cos)


@case
def environment():
    os.environ["MADE_UP"] = "2"
    return lambda x: x * int(os.environ["MADE_UP"]), lambda: os.environ.update(MADE_UP="3")


@case
def gradient_by_name():
    weight = lightgrad.ones(4, requires_grad=True)
    return lambda x: x + (getattr(weight, "grad", None) is None), lambda: weight.sum().backward()


@case
def identity_of_list():
    box = [[1], [1]]
    first = box[0]
    return lambda x: x + (box[1] is first), lambda: box.__setitem__(1, first)


@case
def plain_attribute_of_linear():
    model = nn.Linear(4, 4)
    del model.bias
    model.bias = None
    return model, lambda: setattr(model, "bias", lightgrad.ones(4))


@case
def initial_seed():
    return lambda x: x * lightgrad.initial_seed(), lambda: lightgrad.manual_seed(5)


@case
def seed():
    generator = lightgrad.Generator().manual_seed(1)
    return lambda x: x + lightgrad.randn(4, generator=generator), lambda: generator.manual_seed(2)


TANH = F.tanh


@pytest.fixture(autouse=True)
def _restored():
    yield
    F.tanh = TANH
    lightgrad.set_default_dtype(lightgrad.float32)
    _hooks._global_forward_hooks.clear()


@case
def registered_class():
    kind = abc.ABCMeta("Kind", (), {})
    return lambda x: x * (1 + issubclass(Plain, kind)), lambda: kind.register(Plain)


@case
def name_of_function():
    def named():
        pass

    return lambda x: x * len(named.__name__), lambda: setattr(named, "__name__", "longer")


@case
def limit_of_deque():
    box = [collections.deque([1], 2)]
    return lambda x: x * box[0].maxlen, lambda: box.__setitem__(0, collections.deque([1], 3))


@case
def name_that_replaces_another_in_a_module():
    module = types.ModuleType("made_up")
    module.other = 1

    def change():
        del module.other
        module.factor = 3.0

    return lambda x: x * getattr(module, "factor", 2.0), change


@case
def module_behind_a_compiled_one():
    compiled = lightgrad.compile(nn.Sigmoid())
    return lambda x: compiled(x), lambda: setattr(compiled, "_orig_mod", nn.Tanh())


@pytest.mark.parametrize("name", CASES)
def test_a_change_between_replays_is_seen(name):
    counts = []

    def program(compile):
        plain, change = CASES[name]()
        function = compile(plain)
        for turn in range(2):
            for _ in range(CALLS):
                yield function(lightgrad.rand(4, dtype=lightgrad.float32))
            if function is not plain:
                counts.append(replays(function))
            if turn == 0:
                change()

    (function,) = compare(program)
    assert 0 < counts[0] < counts[1], lightgrad.compile.explain(function)


@pytest.mark.parametrize("place", ["thing.factor", "wide.factor", "table['factor']", "factor"])
def test_a_change_by_specialised_bytecode_is_seen(place):
    """A store that has run often takes shortcuts in the interpreter, past what tells that a dict changed."""
    world = {"__name__": "made_up", "thing": Plain(), "wide": Plain(), "table": {}}
    world["wide"].__dict__ = {f"other{i}": i for i in range(50)}
    exec(f"def change(value):\n global factor\n {place} = value\ndef scale(x): return x * {place}", world)
    function, x = lightgrad.compile(world["scale"]), lightgrad.ones(1)
    for value in (2.0, 3.0, 4.0):
        for _ in range(2000):
            world["change"](value)
        before = replays(function)
        assert [function(x).item() for _ in range(CALLS)] == [value] * CALLS
        assert replays(function) > before


def test_numpys_settings_are_seen():
    third, x = np.array([1 / 3]), lightgrad.ones(1)
    function = lightgrad.compile(lambda x: x * len(str(third)) * float(np.float32(1e38) * 10 > 0))
    with np.errstate(over="ignore"):
        assert [function(x).item() for _ in range(CALLS)] == [len("[0.33333333]")] * CALLS
        assert replays(function)
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            function(x)
        with np.printoptions(precision=2):
            assert function(x).item() == len("[0.33]")
