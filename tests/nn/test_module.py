"""What Module refuses, keeps and frees."""

import abc
import copy
import pickle
import weakref

import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import ArgumentError, DTypeError

from .test_module_stories import layer_of, values


def test_a_wrapper_may_forward_before_it_has_its_inner_module():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(lg.ones(1))
            self.register_buffer("count", lg.ones(1))
            self.inner = nn.Linear(3, 1)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    assert Wrapper().in_features == 3


def test_a_propertys_own_error_is_shown():
    class Broken(nn.Module):
        size = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Broken().size


def test_a_member_that_the_class_would_hide_is_refused():
    class Hiding(nn.Module):
        head = None

    with pytest.raises(KeyError, match="head"):
        Hiding().head = nn.ReLU()


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("fault", ["shape", "error"])
def test_a_failed_load_through_overrides_changes_no_tensor(fault, assign):
    class Resizing(nn.Linear):
        def _load_from_state_dict(self, state, prefix, *rest):
            self.bias.data = lg.zeros(3)
            if fault == "error":
                raise ArgumentError("refused")
            super()._load_from_state_dict(state, prefix, *rest)

    model = nn.Sequential(layer_of(lg, 2), layer_of(lg, 3, Resizing))
    before, parameters = values(model), list(map(id, model.parameters()))
    with pytest.raises(ArgumentError):
        model.load_state_dict(nn.Sequential(layer_of(lg), layer_of(lg)).state_dict(), assign=assign)
    assert values(model) == before and list(map(id, model.parameters())) == parameters


def test_a_module_can_load_its_own_tensors_under_other_names():
    model = nn.Sequential(layer_of(lg, 2), layer_of(lg, 3))
    model.load_state_dict({f"{1 - int(key[0])}{key[1:]}": x for key, x in model.state_dict().items()})
    assert [layer.weight.item() for layer in model] == [3, 2]


def test_conversion_keeps_a_shared_buffer_shared_and_a_refused_one_changes_nothing():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1))
    model[1].running_mean = model[0].running_mean
    assert model.double()[1].running_mean is model[0].running_mean
    with pytest.raises(DTypeError):
        model.to(lg.int32)
    assert model[0].running_mean.dtype is lg.float64


def test_a_gradient_that_is_a_view_with_a_graph_is_zeroed_where_it_is():
    layer = layer_of(lg)
    flat = lg.ones(2, requires_grad=True) * 2
    layer.bias.grad = flat[:1]
    layer.zero_grad(set_to_none=False)
    assert flat.tolist() == [0, 2] and not layer.bias.grad.requires_grad


class Slotted(nn.Linear):
    __slots__ = ("tag",)


def test_slots_survive_pickling():
    layer = Slotted(1, 1)
    layer.tag = 5
    assert pickle.loads(pickle.dumps(layer)).tag == 5


def test_a_new_hook_does_not_take_the_id_of_a_loaded_one():
    layer = nn.Identity()
    taken = layer.register_forward_hook(lambda m, args, out: out + 1).id + 1
    layer._forward_hooks[taken] = lambda m, args, out: out + 10
    layer.register_forward_hook(lambda m, args, out: out + 100)
    assert layer(0) == 111


def test_a_load_hook_does_not_keep_its_module_alive():
    layer = nn.Linear(1, 1)
    layer.register_load_state_dict_pre_hook(print)
    reference = weakref.ref(layer)
    del layer
    assert reference() is None


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_the_number_of_layers_has_a_limit(kind):
    with pytest.raises(ArgumentError, match="at most 10000"):
        kind(2, 2, num_layers=2**62)


def test_a_module_that_holds_itself_raises():
    model = nn.Sequential()
    model.append(model)
    for call in (lambda: model(1), model.state_dict, lambda: model.load_state_dict({}), model.double):
        with pytest.raises(RecursionError):
            call()


def test_a_list_member_that_is_put_back_keeps_its_index():
    layers = lg.nn.ModuleList([first := lg.nn.ReLU(), lg.nn.Tanh()])
    layers._modules["0"] = layers._modules.pop("0")
    assert layers[0] is first


def test_a_batch_norm_subclass_decides_which_inputs_fit():
    class AnyAxes(lg.nn.BatchNorm1d):
        def _check_input_dim(self, input): ...

    assert AnyAxes(2)(lg.randn(3, 2, 4, 5)).shape == (3, 2, 4, 5)


def test_a_parameter_subclass_may_take_its_data_in_init():
    class Sized(nn.Parameter):
        def __init__(self, size, tag):
            super().__init__(lg.ones(size).long(), requires_grad=False)
            self.tag = tag

    made = copy.deepcopy(Sized(2, "t"))
    assert (made.tolist(), made.tag, made.requires_grad, type(made)) == ([1, 1], "t", False, Sized)


def test_a_copy_of_a_lazy_layer_is_initialised_by_itself():
    layer = nn.LazyBatchNorm1d()
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        other(lg.randn(2, 3))
        assert type(other) is nn.BatchNorm1d and other.weight.shape == (3,) and not other._forward_pre_hooks
    with pytest.raises(ValueError, match="no shape or values"):
        layer.weight * 2
    assert layer.has_uninitialized_params() and layer._forward_pre_hooks


def test_a_module_or_a_tensor_may_have_a_metaclass():
    class Layer(nn.Linear, abc.ABC):
        pass

    class Marked(lg.Tensor, abc.ABC):
        pass

    assert Layer(2, 3)(lg.ones(2).as_subclass(Marked) + 1).shape == (3,)
