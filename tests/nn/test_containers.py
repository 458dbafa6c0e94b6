import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import OutOfRangeError


def container_history(lib):
    parts = lib.nn.ModuleDict({"b": lib.nn.Linear(1, 2), "a": lib.nn.Tanh()})
    parts.update([("c", lib.nn.LayerNorm(2)), ("d", lib.nn.ReLU())])
    parts["b"] = lib.nn.Linear(2, 2, bias=False)
    del parts["d"]
    values = lib.nn.ParameterList([lib.nn.Parameter(lib.zeros(1)), lib.ones(2)]).append(lib.ones(3))
    values[-3] = lib.ones(4)
    model = lib.nn.Sequential(parts, values)
    return [
        (list(parts), len(parts), "a" in parts, "d" in parts, repr(parts), repr(parts.pop("a"))),
        [tuple(value.shape) for value in (*values, *values[1:], values[-1])],
        [(name, value.requires_grad) for name, value in model.named_parameters()],
        list(model.state_dict()),
        model.get_submodule("0.c") is parts.c,
    ]


def test_containers_act_as_in_pytorch(torch):
    assert container_history(lightgrad) == container_history(torch)


def test_containers_refuse_what_they_cannot_hold():
    with pytest.raises(KeyError, match="keys"):
        nn.ModuleDict({"keys": nn.ReLU()})
    with pytest.raises(TypeError, match="Module"):
        nn.ModuleDict({"a": 1})
    with pytest.raises(TypeError, match="several tensors"):
        nn.ParameterList(lightgrad.zeros(2, 2))
    with pytest.raises(OutOfRangeError, match="index 1"):
        nn.ParameterList([lightgrad.zeros(2)])[1]
    with pytest.raises(AttributeError, match="no submodule 'weight'"):
        nn.Linear(1, 1).get_submodule("weight")


@pytest.mark.parametrize("container", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_containers_behave_as_lists(container):
    a, b, c, d = (nn.ReLU() for _ in range(4))
    modules = container([a, b])
    modules.insert(1, c)
    modules += [d]
    assert list(modules) == [a, c, b, d]
    assert list(modules[2:].append(a)) == [b, d, a]
    del modules[0]
    modules[-1] = a
    assert list(modules.named_children()) == [("0", c), ("1", b), ("2", a)]
    with pytest.raises(IndexError, match="index 3 is out of range for length 3"):
        modules[3]
