"""Weights that are functions of other tensors."""

import copy
import pickle

import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import ArgumentError
from lightgrad.nn.utils import parametrizations, parametrize
from tests.nn.test_layers import assert_all_close, normal, observe

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
SIGNAL = normal(2, 4, 4)
LAYERS = {
    "square": lambda nn: nn.Linear(4, 4),
    "wide": lambda nn: nn.Linear(4, 2),
    "tall": lambda nn: nn.Linear(4, 5),
    "conv": lambda nn: nn.Conv1d(4, 3, 2),
    "transposed": lambda nn: nn.ConvTranspose1d(4, 3, 2),
    "gru": lambda nn: nn.GRU(4, 2),
}
NORMS = [
    ("weight_norm", "conv", {}),
    ("weight_norm", "conv", {"dim": 2}),
    ("weight_norm", "wide", {"dim": None}),
    ("weight_norm", "gru", {"name": "weight_hh_l0"}),
    ("spectral_norm", "wide", {"n_power_iterations": 2}),
    ("spectral_norm", "transposed", {}),
    ("spectral_norm", "wide", {"name": "bias"}),
]
ORTHOGONAL = [
    ("orthogonal", "square", {}),
    ("orthogonal", "wide", {}),
    ("orthogonal", "tall", {"orthogonal_map": "cayley"}),
    ("orthogonal", "conv", {"orthogonal_map": "matrix_exp", "use_trivialization": False}),
]


def twins(torch, function, layer, options, older=False):
    ours, theirs = (
        getattr(lib.nn.utils if older else lib.nn.utils.parametrizations, function)(
            LAYERS[layer](lib.nn).double(), **options
        )
        for lib in (lightgrad, torch)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict()) and repr(ours) == repr(theirs)
    ours.load_state_dict({key: lightgrad.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(("function", "layer", "options"), NORMS)
def test_norms_and_their_removal(torch, function, layer, options, older):
    seen, name = [], options.get("name", "weight")
    for lib, module in zip((lightgrad, torch), twins(torch, function, layer, options, older), strict=True):
        values = observe(lib, module, ((SIGNAL,), {}))
        utils = lib.nn.utils
        (getattr(utils, f"remove_{function}") if older else utils.parametrize.remove_parametrizations)(
            module, name
        )
        assert type(module) is type(LAYERS[layer](lib.nn)) and not module._forward_pre_hooks
        seen.append(values + [x.detach().numpy() for x in module.parameters()])
    assert_all_close(*seen)


@pytest.mark.parametrize(("function", "layer", "options"), ORTHOGONAL)
def test_orthogonal_weights_train_as_in_pytorch(torch, function, layer, options):
    seen = []
    for lib, module in zip((lightgrad, torch), twins(torch, function, layer, options), strict=True):
        optimizer = lib.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(2):
            module(lib.tensor(SIGNAL)).sin().sum().backward()
            optimizer.step()
        seen.append([module.weight.detach().numpy()])
    assert_all_close(*seen)


@pytest.mark.parametrize("layer", ["square", "wide", "tall"])
@pytest.mark.parametrize("use_trivialization", [False, True])
def test_an_orthogonal_weight_can_be_assigned(layer, use_trivialization):
    module = LAYERS[layer](nn).double()
    parametrizations.orthogonal(module, "weight", "householder", use_trivialization=use_trivialization)
    module.weight = wanted = nn.init.orthogonal_(lightgrad.empty_like(module.weight))
    assert module.weight.allclose(wanted)


def test_weight_norm_keeps_the_weight_and_loads_the_older_keys():
    older, newer = nn.Linear(3, 2), parametrizations.weight_norm(nn.Linear(3, 2))
    weight = older.weight.detach().clone()
    newer.load_state_dict(nn.utils.weight_norm(older).state_dict())
    assert older.weight.allclose(weight) and newer.weight.allclose(weight)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_a_chain_keeps_the_parameter_and_its_value():
    layer = nn.Linear(2, 2)
    weight, values = layer.weight, layer.weight.tolist()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight and layer.weight.tolist() == values
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = lightgrad.full((2, 2), 8.0)
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert layer.weight is not layer.weight and (weight == 2).all()
    assert parametrize.type_before_parametrizations(layer) is nn.Linear
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is weight and (weight == 2).all() and not parametrize.is_parametrized(layer)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_has_parametrizations_of_its_own(duplicate):
    layer = parametrize.register_parametrization(nn.BatchNorm1d(2), "running_var", Doubled())
    other = duplicate(parametrizations.weight_norm(layer))
    parametrize.remove_parametrizations(other, "running_var")
    assert other.state_dict()["running_var"].tolist() == layer.running_var.tolist() == [1, 1]
    assert parametrize.is_parametrized(other, "weight") and parametrize.is_parametrized(layer, "running_var")


def test_a_refused_parametrization_changes_nothing():
    layer = nn.Linear(2, 2)
    with pytest.raises(ArgumentError, match=r"shape \(2, 2\)"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert type(layer) is nn.Linear and list(layer.state_dict()) == ["weight", "bias"]
    for call in (nn.utils.remove_weight_norm, nn.utils.remove_spectral_norm):
        with pytest.raises(ValueError, match="no such norm"):
            call(layer)
