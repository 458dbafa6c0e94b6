import copy

import pytest

import lightgrad as lg
from lightgrad.models import CausalLM, MistralConfig, Qwen2Config, Qwen3Config, _stepping, from_pretrained
from tests.models.helpers import IDS, TINY, tiny
from tests.models.test_quantized import adapted

ids = lg.tensor(IDS[:2, :5])
WHOLE_BLOCKS = TINY | {"hidden_size": 64, "intermediate_size": 96}


def quantized(model, folder):
    model.save_pretrained(folder)
    return from_pretrained(folder, quantize="q4_0")


MODELS = {
    "biases": lambda _: tiny(attention_bias=True, mlp_bias=True),
    "scaled rope": lambda _: tiny(rope_scaling={"rope_type": "linear", "factor": 2.0}),
    "window": lambda _: CausalLM(MistralConfig(**TINY, sliding_window=7)),
    "normed heads": lambda _: CausalLM(Qwen3Config(**TINY, head_dim=16)),
    "bfloat16": lambda _: tiny().bfloat16(),
    "float64": lambda _: adapted(tiny().double()),
    "LoRA over bfloat16": lambda _: adapted(tiny().bfloat16()),
    "quantised": lambda folder: adapted(quantized(CausalLM(Qwen2Config(**TINY)), folder)),
    "stacked": lambda folder: adapted(quantized(CausalLM(Qwen2Config(**WHOLE_BLOCKS)), folder)),
    "once stacked": lambda folder: copy.deepcopy(quantized(tiny(**WHOLE_BLOCKS), folder)),
}


def logits_while_generating(model, ids):
    logits, cache = [], model.new_cache()
    with model.lm_head.register_forward_hook(lambda module, inputs, output: logits.append(output)):
        tokens = model.generate(ids, 20, cache=cache)
        model.generate(lg.cat([tokens, ids], 1), 4, cache=cache)
    return lg.stack(logits)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_steps_compute_what_the_ops_do(monkeypatch, tmp_path, name, batch):
    model, positions = MODELS[name](tmp_path).eval(), []
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data.uniform_(0.5, 1.5)
    run_calls = _stepping.run_calls
    monkeypatch.setattr(_stepping, "_ROOM", 2)
    monkeypatch.setattr(_stepping, "run_calls", lambda *x: (positions.append(x[1]), run_calls(*x)))
    stepped = logits_while_generating(model, ids[:batch])
    assert positions == [*range(5, 10), *range(11, 22), *range(30, 33)]  # the others make room

    heard = []
    model.model.layers[1].mlp.register_forward_hook(lambda *_: heard.append(1))
    lg.testing.assert_close(stepped, logits_while_generating(model, ids[:batch]), rtol=0, atol=1e-3)
    assert len(heard) == 24


def test_dropout_goes_on_in_training_mode(monkeypatch):
    monkeypatch.delattr(_stepping, "run_calls")
    for model in (tiny(attention_dropout=0.5), tiny().add_lora(2, dropout=0.5)):
        assert model.train().generate(ids, 5).shape == (2, 10)
