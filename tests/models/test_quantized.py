import copy
import pickle

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core.cpu.extensions import bfloat16_unit
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models import _quantized, from_pretrained
from tests.core.cpu.test_quantized import llama_cpp_values
from tests.models.helpers import IDS, tiny

FORMATS = pytest.mark.parametrize("format", ["q8_0", "q4_0"])
TIED = pytest.mark.parametrize("tied", [False, True])
ids = lg.tensor(IDS)


def assert_near(actual, expected):
    """On a bfloat16 unit, products of many rows round their factors to bfloat16."""
    error = (actual - expected).norm() / expected.norm()
    assert error.item() < (0.04 if bfloat16_unit() else 1e-3)


def pair(folder, format, **settings):
    """A quantised model, and an ordinary one with the values that the gguf package gives."""
    ordinary = tiny(attention_bias=True, **settings).eval()  # its widths of 48 and 50 are no whole blocks
    with lg.no_grad():
        for name, weight in ordinary.named_parameters():
            if name.endswith(".bias"):
                weight.normal_()
        ordinary.save_pretrained(folder)
        for name, weight in ordinary.named_parameters():
            if weight.ndim == 2:
                bits = int(format[1]) if ".layers." in name else 8
                weight.copy_(lg.tensor(llama_cpp_values(weight.detach().numpy(), bits)))
    return from_pretrained(folder, quantize=format), ordinary


def adapted(model):
    lg.manual_seed(1)
    for name, weight in model.add_lora(4).named_parameters():
        if name.endswith("lora_B"):
            weight.data.normal_(std=0.1)
    return model


@FORMATS
@TIED
def test_logits_and_generation(tmp_path, format, tied):
    model, ordinary = pair(tmp_path, format, tie_word_embeddings=tied)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert_near(model(ids), ordinary(ids))
    assert model.generate(ids[:2, :4], 12).equal(ordinary.generate(ids[:2, :4], 12))


@FORMATS
@pytest.mark.parametrize("checkpointing", [False, True])
def test_lora_gets_the_gradients_of_the_ordinary_model(tmp_path, format, checkpointing):
    results = []
    for model in map(adapted, pair(tmp_path, format)):
        model.model.gradient_checkpointing = checkpointing
        loss = model.loss(ids, ids)
        loss.backward(retain_graph=True)
        loss.backward()  # this one computes the logits again
        results.append((loss, [x.grad for x in model.parameters() if x.requires_grad]))
    (loss, grads), (expected_loss, expected_grads) = results
    assert loss.item() == pytest.approx(expected_loss.item(), rel=2e-3)
    for grad, expected in zip(grads, expected_grads, strict=True):
        assert_near(grad, expected)


@TIED
def test_saving_writes_the_exact_values_with_lora_merged(tmp_path, monkeypatch, tied):
    monkeypatch.setattr(_quantized, "_AT_ONCE", 200)
    models = pair(tmp_path / "base", "q4_0", tie_word_embeddings=tied)
    for model, name in zip(models, "ab", strict=True):
        adapted(model).save_pretrained(tmp_path / name)
    ours, expected = (lg.load(tmp_path / name / "model.safetensors") for name in "ab")
    assert ours.keys() == expected.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name].numpy(), expected[name].numpy())


def test_backward_computes_the_largest_activation_again(tmp_path):
    model, inputs = adapted(pair(tmp_path, "q4_0")[0]), []
    mlp = model.model.layers[1].mlp
    mlp.down_proj.register_forward_pre_hook(lambda _, args: inputs.append(args[0].detach()))
    grads = []
    for spoil in (False, True):
        loss = model.loss(ids, ids)
        if spoil:
            inputs[-1].zero_()
        grads += lg.autograd.grad(loss, mlp.down_proj.lora_A)
    assert grads[0].any() and grads[1].equal(grads[0])


def test_vmap_maps_a_quantised_layer(tmp_path):
    model, ordinary = pair(tmp_path, "q8_0")
    mapped = lg.func.vmap(lambda row: model.lm_head(model.model.embed_tokens(row)))(ids)
    assert_near(mapped, ordinary.lm_head(ordinary.model.embed_tokens(ids)))


def test_an_adapter_loads_onto_a_quantised_base(tmp_path):
    model = adapted(pair(tmp_path / "base", "q4_0")[0])
    model.save_adapter(tmp_path / "adapter")
    assert from_pretrained(tmp_path / "adapter", quantize="q4_0")(ids).equal(model(ids))


def test_copies_and_conversions_keep_the_values(tmp_path):
    model, ordinary = pair(tmp_path / "first", "q4_0")
    logits, values = model(ids), model.lm_head.weight.dequantize()
    other, _ = pair(tmp_path / "second", "q4_0", initializer_range=0.1)
    lg.save(model.state_dict(), tmp_path / "state.pt")
    other.load_state_dict(lg.load(tmp_path / "state.pt"))
    for same in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.cpu().float()):
        assert same(ids).equal(logits)
    assert model.bfloat16()(ids).dtype is lg.bfloat16
    assert model.lm_head.weight.dequantize().equal(values)
    for wrong in (ordinary, from_pretrained(tmp_path / "first", quantize="q8_0")):
        with pytest.raises(RuntimeError, match="codes"):
            wrong.load_state_dict(model.state_dict())


def test_what_cannot_be_done_is_refused(tmp_path):
    model, _ = pair(tmp_path, "q8_0")
    logits = model(ids)
    assert not logits.requires_grad
    with pytest.raises(ArgumentError, match="quantize must be q8_0 or q4_0, got 'q5_0'"):
        from_pretrained(tmp_path, quantize="q5_0")
    for attempt in (
        lambda: from_pretrained(tmp_path, lg.float64, quantize="q8_0"),
        lambda: from_pretrained(tmp_path, device="meta", quantize="q8_0"),
        lambda: model.type(lg.float16),
        lambda: model.to("meta"),
        model.double,
    ):
        with pytest.raises(UnsupportedError, match="quantised weights"):
            attempt()
    with pytest.raises(RuntimeError, match="floating"):
        model.requires_grad_(True)
    assert model(ids).equal(logits)
