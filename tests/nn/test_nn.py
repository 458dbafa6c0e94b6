import math
from collections import OrderedDict

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import ArgumentError, DTypeError, OutOfRangeError, UnsupportedError


def assert_close(ours, theirs):
    assert tuple(ours.shape) == tuple(theirs.shape)
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-5, 1e-6, equal_nan=False)


def tangled_model(lib):
    """Shared modules, tied parameters, both kinds of buffer and empty slots, under either library."""
    model = lib.nn.Module()
    model.embed = lib.nn.Embedding(5, 3, padding_idx=-1)
    model.scale = lib.nn.Parameter(lib.ones(3))
    shared = lib.nn.Linear(3, 3)
    model.body = lib.nn.Sequential(shared, lib.nn.ReLU(), shared, lib.nn.RMSNorm(3))
    model.heads = lib.nn.ModuleList([lib.nn.Linear(3, 5, bias=False), lib.nn.GELU(), lib.nn.Softmax(1)])
    model.heads[0].weight = model.embed.weight
    model.register_buffer("count", lib.zeros(1, dtype=lib.int64))
    model.register_buffer("scratch", lib.zeros(2), persistent=False)
    model.register_buffer("absent", None)
    return model


@pytest.mark.parametrize(
    "listing",
    [
        lambda model: [name for name, _ in model.named_parameters()],
        lambda model: [name for name, _ in model.named_parameters("top", remove_duplicate=False)],
        lambda model: [name for name, _ in model.named_parameters(recurse=False)],
        lambda model: [name for name, _ in model.named_buffers()],
        lambda model: [name for name, _ in model.named_modules()],
        lambda model: [name for name, _ in model.body.named_children()],
        lambda model: [(name, tuple(value.shape)) for name, value in model.state_dict().items()],
        lambda model: list(model.body[2:].state_dict(prefix="top.")),
        repr,
    ],
)
def test_listings_are_pytorchs(torch, listing):
    assert listing(tangled_model(lg)) == listing(tangled_model(torch))


LAYERS = {
    "linear": lambda nn: nn.Linear(6, 4),
    "linear without bias": lambda nn: nn.Linear(6, 4, bias=False),
    "rms norm": lambda nn: nn.RMSNorm(6),
    "rms norm of two axes": lambda nn: nn.RMSNorm([3, 6], eps=0.1),
    "rms norm without weight": lambda nn: nn.RMSNorm(6, elementwise_affine=False),
    "identity": lambda nn: nn.Identity(6, unused=True),
    "relu": lambda nn: nn.ReLU(),
    "in place": lambda nn: nn.Sequential(nn.Linear(6, 5), nn.ReLU(True), nn.Linear(5, 5), nn.SiLU(True)),
    "silu": lambda nn: nn.SiLU(),
    "gelu": lambda nn: nn.GELU(),
    "gelu by tanh": lambda nn: nn.GELU("tanh"),
    "tanh": lambda nn: nn.Tanh(),
    "sigmoid": lambda nn: nn.Sigmoid(),
    "softmax": lambda nn: nn.Softmax(1),
    "log softmax": lambda nn: nn.LogSoftmax(-1),
    "named": lambda nn: nn.Sequential(OrderedDict(first=nn.Linear(6, 2), second=nn.Tanh())),
}


def compare_with_pytorch(torch, make, *arrays):
    rng = np.random.default_rng(0)
    ours, theirs = make(nn), make(torch.nn)
    assert repr(ours) == repr(theirs)
    state = {name: rng.standard_normal(tuple(value.shape), "f") for name, value in ours.state_dict().items()}
    results = []
    for lib, module in ((lg, ours), (torch, theirs)):
        module.load_state_dict({name: lib.tensor(value) for name, value in state.items()})
        inputs = [lib.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
        output = module(*inputs)
        output.backward(lib.tensor(np.random.default_rng(1).standard_normal(tuple(output.shape), "f")))
        results.append([output, *(x.grad for x in (*inputs, *module.parameters()) if x.requires_grad)])
    for pair in zip(*results, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_match_pytorch(torch, layer):
    compare_with_pytorch(torch, LAYERS[layer], np.random.default_rng(2).standard_normal((2, 3, 6), "f"))


@pytest.mark.parametrize("padding_idx", [None, 1, -1])
def test_embedding_matches_pytorch(torch, padding_idx):
    compare_with_pytorch(torch, lambda nn: nn.Embedding(4, 3, padding_idx), np.array([[1, 1, 3], [0, 1, 3]]))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses_match_pytorch(torch, reduction):
    x, y = np.random.default_rng(3).standard_normal((2, 4, 3), "f")
    compare_with_pytorch(torch, lambda nn: nn.MSELoss(reduction=reduction), x, y)
    options = {"reduction": reduction, "ignore_index": 1}
    compare_with_pytorch(torch, lambda nn: nn.CrossEntropyLoss(**options), x, np.array([0, 1, 2, 2]))


def test_initialisation():
    lg.manual_seed(0)
    layer = nn.Linear(400, 300)
    for values in (layer.weight.detach().numpy(), layer.bias.detach().numpy()):
        assert 0.048 < np.abs(values).max() <= np.float32(0.05)
        assert values.std() == pytest.approx(0.05 / math.sqrt(3), rel=0.1)
    table = nn.Embedding(300, 100, padding_idx=7).weight.detach().numpy()
    assert table.std() == pytest.approx(1, rel=0.02)
    assert not table[7].any()
    assert nn.RMSNorm(2, dtype=lg.float64).weight.tolist() == [1, 1]
    assert nn.Linear(0, 2)(lg.ones(1, 0)).tolist() == [[0, 0]]


def test_unsupported_embedding_options_are_refused():
    with pytest.raises(UnsupportedError, match="sparse"):
        nn.Embedding(3, 2, sparse=True)
    with pytest.raises(OutOfRangeError, match="padding_idx 3"):
        nn.Embedding(3, 2, padding_idx=3)


def test_a_parameter_is_a_leaf_on_its_datas_memory():
    data = lg.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(data)
    assert parameter.is_leaf and parameter.requires_grad
    assert parameter.data_ptr() == data.data_ptr()
    assert type(parameter * 2) is lg.Tensor
    assert not nn.Parameter(data, requires_grad=False).requires_grad
    assert repr(parameter).startswith("Parameter containing:\n")


def test_assignment_and_deletion_keep_the_registries_right():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Linear\.weight must be a Parameter or None, got Tensor"):
        layer.weight = lg.ones(2, 2)
    layer.weight = replacement = nn.Parameter(lg.eye(2))
    assert next(layer.parameters()) is replacement
    layer.bias = None
    assert layer(lg.tensor([1.0, 2.0])).tolist() == [1, 2]
    layer.extra = 3
    layer.extra = nn.Linear(1, 1)
    layer.extra = nn.Parameter(lg.ones(1))
    assert list(layer.state_dict()) == ["weight", "extra"]
    del layer.extra
    assert list(layer.state_dict()) == ["weight"]
    assert not hasattr(layer, "extra")
    for name in ("forward", "a.b", ""):
        with pytest.raises(KeyError):
            layer.register_buffer(name, lg.ones(1))


def test_subclass_mistakes_are_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"call super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(NotImplementedError, match="ModuleList defines no forward"):
        nn.ModuleList()(1)
    with pytest.raises(TypeError, match="must be a Module or None, got list"):
        nn.Sequential([nn.ReLU()])


def test_call_takes_keywords_and_can_be_overridden():
    class Doubled(nn.Identity):
        def __call__(self, input):
            return 2 * super().__call__(input=input)

    assert Doubled()(4) == 8


def test_modes_apply_and_freezing_reach_every_module():
    model = tangled_model(lg)
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    assert not any(parameter.requires_grad for parameter in model.requires_grad_(False).parameters())
    visited = []
    model.heads.apply(visited.append)
    assert visited == [*model.heads, model.heads]


def test_zero_grad():
    layer = nn.Linear(2, 1)
    layer(lg.ones(2)).sum().backward()
    layer.zero_grad(set_to_none=False)
    assert layer.weight.grad.tolist() == [[0, 0]]
    layer.zero_grad()
    assert layer.weight.grad is None


def test_to_converts_floats_and_keeps_ties():
    model = tangled_model(lg)
    weight, values = model.embed.weight, model.embed.weight.tolist()
    model.heads[0](lg.ones(3)).sum().backward()
    assert model.to("cpu").to(dtype=lg.float64) is model
    assert model.heads[0].weight is weight
    assert weight.tolist() == values
    assert {x.dtype for x in (*model.parameters(), weight.grad, model.scratch)} == {lg.float64}
    assert model.count.dtype == lg.int64
    model.heads[0](lg.ones(3, dtype=lg.float64)).sum().backward()
    assert weight.grad.tolist() == [[2, 2, 2]] * 5
    assert "scratch" not in model.state_dict()
    with pytest.raises(DTypeError, match="floating-point"):
        model.to(lg.int64)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({}, r"missing keys \['bias'\]"),
        ({"bias": [0.0, 0.0], "other": [0.0]}, r"unexpected keys \['other'\]"),
        ({"bias": [0.0]}, r"bias must have shape \(2,\), got \(1,\)"),
    ],
)
def test_a_refused_state_changes_nothing(rest, message):
    layer = nn.Linear(2, 2)
    before = layer.weight.tolist()
    with pytest.raises(ArgumentError, match=message):
        layer.load_state_dict({"weight": lg.zeros(2, 2)} | {k: lg.tensor(v) for k, v in rest.items()})
    assert layer.weight.tolist() == before


def test_loading_copies_converts_and_reports():
    layer = nn.Linear(2, 1)
    weight = lg.ones(1, 2, dtype=lg.float64)
    keys = layer.load_state_dict({"weight": weight, "other": weight}, strict=False)
    weight.zero_()
    assert (keys.missing_keys, keys.unexpected_keys) == (["bias"], ["other"])
    assert (layer.weight.dtype, layer.weight.tolist()) == (lg.float32, [[1, 1]])


@pytest.mark.parametrize("left_out", [None, "bias"])
def test_the_result_of_loading_prints_as_in_pytorch(torch, left_out):
    texts = []
    for lib in (lg, torch):
        layer = lib.nn.Linear(2, 2)
        state = {name: value for name, value in layer.state_dict().items() if name != left_out}
        texts.append(repr(layer.load_state_dict(state, strict=False)).lstrip("_"))
    assert texts[0] == texts[1]


def test_a_child_may_be_assigned_under_a_methods_name():
    model = nn.Module()
    model.parameters = nn.ParameterList([nn.Parameter(lg.ones(1))])
    assert list(model.state_dict()) == ["parameters.0"] and len(list(model.parameters())) == 1
