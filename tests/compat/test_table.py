"""The names that exist for PyTorch's importers."""

import importlib
import pkgutil

import pytest

import lightgrad
from lightgrad import nn
from lightgrad.compat._table import MIRRORS, NAMES, full_name, look_up
from lightgrad.errors import ArgumentError, DTypeError, UnsupportedError


def test_every_entry_leads_somewhere():
    for path, names in NAMES.items():
        for name in names:
            look_up(path, name)
    for path in MIRRORS:
        assert look_up(path, "__all__")


def test_the_table_invents_no_name(torch):
    def exists(name):
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            return False
        return True

    # PyTorch takes seconds to import these.
    slow = (
        "_dynamo",
        "_inductor",
        "distributed.",
        "onnx",
        "export",
        "nn.attention.",
        "utils.",
        "_custom_ops",
    )
    paths = [path for path in NAMES if not path.startswith(slow)]
    listed = [
        full_name(f"{path}.{name}".strip("."), "torch") for path in paths for name in ["", *NAMES[path]]
    ]
    assert [name for name in listed if not exists(name)] == []


def test_other_paths_need_no_install():
    assert importlib.import_module("lightgrad.nn.modules.linear").Linear is nn.Linear
    assert importlib.import_module("lightgrad.backends.cudnn") is lightgrad.backends.cudnn
    assert not hasattr(lightgrad.backends, "anything") and not hasattr(lightgrad, "anything")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("lightgrad.nn.modules.anything")


def test_compilers_give_back_what_they_got():
    model, jit = nn.Linear(2, 2), lightgrad.jit
    for wrap in (jit.script, jit.ignore(drop=True)):
        assert wrap(model) is model
    assert jit.trace(model, lightgrad.ones(2)) is model and not isinstance(model, jit.ScriptModule)
    assert not jit.is_tracing() and not lightgrad.compiler.is_compiling()


def test_the_precision_switches_are_one(monkeypatch):
    matmul = lightgrad.backends.cuda.matmul
    monkeypatch.setattr(matmul, "allow_tf32", True)
    assert lightgrad.cuda.is_tf32_allowed() and lightgrad.get_float32_matmul_precision() == "high"
    lightgrad.set_float32_matmul_precision("highest")
    assert (matmul.allow_tf32, matmul.fp32_precision) == (False, "ieee")
    with pytest.raises(ArgumentError):
        lightgrad.set_float32_matmul_precision("low")


def test_what_is_left_out_says_so_when_used():
    for use, what in [
        (lambda: lightgrad.sparse_coo_tensor([[0]], [1.0]), "sparse tensors"),
        (lambda: lightgrad.jit.save(nn.ReLU(), "x"), "TorchScript"),
        (lambda: lightgrad.onnx.export(nn.ReLU(), (), "x"), "ONNX"),
        (lambda: look_up("distributed.fsdp", "ShardingStrategy").FULL_SHARD, "sharding"),
    ]:
        with pytest.raises(UnsupportedError, match=f"does not support {what}"):
            use()
    with pytest.raises(DTypeError, match="does not support quantised dtypes"):
        lightgrad.zeros(1, dtype=lightgrad.qint8)
    assert not isinstance(lightgrad.ones(1), lightgrad.fx.Proxy)
    assert lightgrad.finfo(lightgrad.float8_e4m3fn).max == 448


def test_fork_rng_puts_the_generator_back():
    with lightgrad.random.fork_rng():
        inside = lightgrad.rand(3)
    assert lightgrad.rand(3).equal(inside)


def test_the_old_wrappers():
    layer, x = nn.Linear(2, 1), lightgrad.ones(3, 2)
    wrapped = nn.DataParallel(layer)
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    assert wrapped(input=x).equal(layer(x.to(layer.weight.device)))
    leaf = lightgrad.autograd.Variable(x, requires_grad=True)
    assert leaf.requires_grad and not x.requires_grad and leaf.data_ptr() == x.data_ptr()
    assert isinstance(x, lightgrad.autograd.Variable)


def test_questions_have_true_answers():
    x = lightgrad.ones(1)
    assert lightgrad.is_floating_point(x) and not lightgrad.is_floating_point(x.long())
    assert (
        lightgrad.get_device_module(x.device) is lightgrad.cpu
        and lightgrad.get_device_module(0) is lightgrad.cuda
    )
    assert lightgrad.accelerator.is_available() == lightgrad.cuda.is_available()
    assert bool(look_up("cuda", "_initialized")) is look_up("cuda", "is_initialized")()
    assert look_up("utils.backcompat", "keepdim_warning").enabled is False
    assert look_up("autograd.forward_ad", "unpack_dual")(x).tangent is None


def test_the_arguments_of_to_are_sorted_out():
    parse, cpu, half = lightgrad._C._nn._parse_to, lightgrad.device("cpu"), lightgrad.float16
    assert parse("cpu") == (cpu, None, False, None) and parse(dtype=half)[:2] == (None, half)
    assert parse(lightgrad.ones(1).half().to_dense(), True)[:3] == (cpu, half, True)


def test_print_options_can_be_set_for_a_block():
    with lightgrad._tensor_str.printoptions(precision=1):
        assert "0.3]" in repr(lightgrad.tensor([1 / 3]))
    assert "0.3333]" in repr(lightgrad.tensor([1 / 3]))


def test_a_bare_dlpack_capsule_is_shared_once():
    x = lightgrad.ones(2, dtype=lightgrad.bfloat16, device="cpu")
    capsule = look_up("utils.dlpack", "to_dlpack")(x)
    shared = lightgrad.from_dlpack(capsule)
    assert (shared.data_ptr(), shared.dtype) == (x.data_ptr(), x.dtype)
    with pytest.raises(ArgumentError, match="used already"):
        lightgrad.from_dlpack(capsule)


def test_a_prefix_is_taken_off_a_state_dict():
    state = {"module.a": 1, "b": 2}
    look_up("nn.modules.utils", "consume_prefix_in_state_dict_if_present")(state, "module.")
    assert state == {"a": 1, "b": 2}
