import json
import pickle

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, FileFormatError, ShapeError, UnsupportedError
from lightgrad.models import Llama, LlamaConfig
from tests.models.helpers import IDS, TINY, assert_close, their_tiny, tiny

LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
VARIANTS = {
    "untied": {},
    "tied": {"tie_word_embeddings": True},
    "own head size": {"head_dim": 12, "num_key_value_heads": 1, "rope_theta": 100.0, "rms_norm_eps": 0.01},
    "biases and padding": {"attention_bias": True, "mlp_bias": True, "pad_token_id": 3},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}},
    "yarn": {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}},
}


@pytest.mark.parametrize("variant", ["untied", "tied", "biases and padding"])
def test_ten_adamw_steps_give_the_losses_of_transformers(torch, transformers, variant):
    theirs, ours = their_tiny(torch, transformers, **VARIANTS[variant]), tiny(**VARIANTS[variant])
    ours.load_state_dict({name: lg.tensor(value.numpy()) for name, value in theirs.state_dict().items()})

    def losses(lib, model, loss_of):
        optimizer = lib.optim.AdamW(model.parameters(), lr=3e-3)
        for ids in np.random.default_rng(1).integers(20, size=(10, 4, 24)):
            optimizer.zero_grad()
            loss = loss_of(lib.tensor(ids))
            loss.backward()
            lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            yield loss.item()

    expected = list(losses(torch, theirs, lambda ids: theirs(ids, labels=ids).loss))
    assert list(losses(lg, ours, lambda ids: ours.loss(ids, ids))) == pytest.approx(expected, abs=1e-4)
    assert expected[-1] < expected[0] - 0.3


@pytest.mark.parametrize("variant", VARIANTS)
def test_folders_move_both_ways_with_the_same_logits_and_gradients(torch, transformers, variant, tmp_path):
    theirs = their_tiny(torch, transformers, **VARIANTS[variant])
    with torch.no_grad():
        for parameter in theirs.parameters():
            if parameter.ndim == 1:  # biases start at 0 and norms at 1, where a mix-up would not show
                parameter.uniform_(0.5, 1.0)
    theirs.save_pretrained(tmp_path / "theirs")
    ours = Llama.from_pretrained(tmp_path / "theirs")
    assert ours.config == LlamaConfig(**TINY | VARIANTS[variant])
    assert list(ours.state_dict()) == list(theirs.state_dict())

    labels = np.where(IDS % 3 == 0, -100, IDS)
    expected = theirs(torch.tensor(IDS), labels=torch.tensor(labels))
    loss = ours.loss(lg.tensor(IDS), lg.tensor(labels))
    assert_close(ours(lg.tensor(IDS)), expected.logits)
    assert_close(loss, expected.loss)
    loss.backward()
    expected.loss.backward()
    for parameter, their_parameter in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(parameter.grad, their_parameter.grad, 2e-6)

    ours.save_pretrained(tmp_path / "ours")
    returned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours")
    assert torch.equal(returned(torch.tensor(IDS)).logits, expected.logits)


def test_defaults_are_those_of_transformers(transformers):
    assert LlamaConfig.from_dict(transformers.LlamaConfig().to_dict()) == LlamaConfig()


def test_initialisation():
    for name, value in tiny(attention_bias=True, pad_token_id=3).state_dict().items():
        if value.ndim == 2:
            assert value.numpy().std() == pytest.approx(0.2, rel=0.1)
        else:
            assert set(value.tolist()) == {0 if name.endswith("bias") else 1}
    assert not tiny(pad_token_id=3).model.embed_tokens.weight[3].any()


def test_every_parameter_gets_a_gradient_and_a_tied_one_gets_both():
    tied, untied = tiny(tie_word_embeddings=True), tiny()
    untied.load_state_dict(tied.state_dict())
    for model in (tied, untied):
        model.loss(lg.tensor(IDS), lg.tensor(IDS)).backward()
        assert all(parameter.grad.norm().item() > 0 for parameter in model.parameters())
    assert len(list(tied.parameters())) == len(list(untied.parameters())) - 1
    assert_close(
        tied.lm_head.weight.grad, untied.lm_head.weight.grad + untied.model.embed_tokens.weight.grad, 1e-6
    )


@pytest.mark.parametrize("chunks", [[1, 2, 16], [5, 1, 1, 12], [1] * 19])
def test_cached_decoding_equals_a_full_pass(chunks):
    model, ids = tiny(), lg.tensor(IDS)
    cache = model.new_cache()
    with lg.no_grad():
        pieces = [model(piece, cache=cache) for piece in ids.split(chunks, dim=1)]
        assert_close(lg.cat(pieces, dim=1), model(ids))
        with pytest.raises(ShapeError, match="batch of 3, got a batch of 1"):
            model(ids[:1], cache=cache)


def test_greedy_text_and_stop_tokens_are_those_of_transformers(torch, transformers, tmp_path):
    model, prompts = tiny(), IDS[:, :4]
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    full = model.generate(lg.tensor(prompts), max_new_tokens=12).tolist()
    assert full == theirs.generate(torch.tensor(prompts), max_new_tokens=12).tolist()

    model.config.eos_token_id = stops = [full[0][5], full[1][7], full[2][9]]
    mask = torch.ones(prompts.shape)
    expected = theirs.generate(
        torch.tensor(prompts), attention_mask=mask, max_new_tokens=12, eos_token_id=stops
    )
    assert expected.shape[1] < 16
    assert model.generate(lg.tensor(prompts), max_new_tokens=12).tolist() == expected.tolist()
    assert model.generate(lg.tensor(prompts), max_new_tokens=12, eos_token_id=[]).tolist() == full


def test_sampling_follows_the_temperature_and_the_seed():
    model, prompt = tiny(), lg.tensor(IDS[:1, :2])
    weights = np.exp(model(prompt)[0, -1].detach().numpy() / 0.5)
    drawn = model.generate(prompt.expand(4000, 2), 1, temperature=0.5, seed=0)[:, -1].numpy()
    np.testing.assert_allclose(np.bincount(drawn, minlength=50) / 4000, weights / weights.sum(), atol=0.03)

    first, again, other = (model.generate(prompt, 20, 1.0, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert model.generate(prompt, 5, 1e-300).tolist() == model.generate(prompt, 5).tolist()
    assert model.generate(prompt, 0).tolist() == prompt.tolist()


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (1, 1.0), (99, 0.6), (10, 0.5), (50, 0.0)])
def test_top_k_and_top_p_sample_what_transformers_does(torch, transformers, top_k, top_p):
    model, prompt = tiny(), lg.tensor(IDS[:1, :2])
    scores = torch.tensor(model(prompt)[:, -1].tolist()) / 0.8
    scores = transformers.TopPLogitsWarper(top_p)(None, transformers.TopKLogitsWarper(top_k)(None, scores))
    expected = scores.softmax(-1)[0].numpy()
    drawn = model.generate(prompt.expand(2000, 2), 1, 0.8, top_k=top_k, top_p=top_p, seed=0)[:, -1].numpy()
    assert set(drawn) == set(np.flatnonzero(expected))
    np.testing.assert_allclose(np.bincount(drawn, minlength=50) / 2000, expected, atol=0.04)


def test_bfloat16(tmp_path):
    model, ids = tiny(), lg.tensor(IDS)
    model.save_pretrained(tmp_path)
    narrow = Llama.from_pretrained(tmp_path, dtype=lg.bfloat16)
    assert narrow.loss(ids, ids).item() == pytest.approx(model.loss(ids, ids).item(), abs=0.03)
    assert narrow.generate(ids, 2).shape == (3, 21)
    narrow.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["dtype"] == "bfloat16"
    assert Llama.from_pretrained(tmp_path).lm_head.weight.tolist() == narrow.lm_head.weight.tolist()


def test_tied_checkpoints_with_one_copy_or_both(tmp_path):
    model, path = tiny(tie_word_embeddings=True), tmp_path / "model.safetensors"
    model.save_pretrained(tmp_path)
    alone = lg.load(path)
    assert "lm_head.weight" not in alone
    for weights in (alone, model.state_dict()):
        lg.save(weights, path)
        loaded = Llama.from_pretrained(tmp_path)
        assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
        assert loaded.lm_head.weight.tolist() == model.lm_head.weight.tolist()
    lg.save(alone | {"lm_head.weight": lg.zeros(50, 32)}, path)
    with pytest.raises(FileFormatError, match="tie_word_embeddings is set, but lm_head"):
        Llama.from_pretrained(tmp_path)
    model.lm_head.weight = lg.nn.Parameter(lg.zeros(50, 32))
    with pytest.raises(ArgumentError, match="tie_word_embeddings=True does not describe"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model_type": "mistral"}, UnsupportedError, "model_type='mistral'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, UnsupportedError, "architectures"),
        ({"hidden_act": "gelu"}, UnsupportedError, "hidden_act='gelu'"),
        ({"attention_dropout": 2}, ArgumentError, "attention_dropout must be from 0 to 1"),
        ({"sliding_window": 8}, UnsupportedError, "sliding_window=8"),
        ({"layer_types": ["sliding_attention"] * 2}, UnsupportedError, "layer_types"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling.Mine"}}, UnsupportedError, "auto_map"),
        (
            {"original_max_position_embeddings": 8, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
            UnsupportedError,
            "original_max_position_embeddings=8",
        ),
        ({"quantization_config": {"bits": 4}}, UnsupportedError, "quantization_config"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, UnsupportedError, "rope_type='dynamic'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, UnsupportedError, "partial_rotary_factor"),
        ({"num_key_value_heads": 3}, ArgumentError, "num_key_value_heads must be a divisor of 4"),
        ({"head_dim": 7}, ArgumentError, "head_dim must be even"),
        ({"vocab_size": "50"}, ArgumentError, "vocab_size must be a positive integer"),
        ({"pad_token_id": 50}, ArgumentError, "pad_token_id must be one of the 50 tokens"),
        ({"eos_token_id": "2"}, ArgumentError, "eos_token_id must be an integer, a list"),
        ({"rope_scaling": {"type": "linear"}}, ArgumentError, r"config\.json.*needs \['factor'\]"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "x": 1}}, UnsupportedError, r"take \['x'\]"),
        ({"rope_scaling": {"type": "yarn"}, "rope_theta": 1}, ArgumentError, "computable with rope_theta=1"),
        (
            {"rope_parameters": {"rope_theta": 500.0}, "rope_scaling": {"type": "linear", "factor": 2}},
            ArgumentError,
            "rope_theta=500.0, but rope_scaling replaces it",
        ),
        ({"num_hidden_layers": 3}, FileFormatError, r"lacks weights.*layers\.2"),
        ({"num_hidden_layers": 1}, FileFormatError, r"no place for.*layers\.1"),
        ({"vocab_size": 51}, FileFormatError, r"has shape \(50, 32\), but config.json calls for \(51, 32\)"),
    ],
)
def test_a_folder_that_would_give_other_results_is_refused(change, error, message, tmp_path):
    tiny().save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(error, match=message):
        Llama.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"attention_dropout": 0.1},
        {"auto_map": {}},
        {"auto_map": {"AutoModelForSequenceClassification": "modeling.Mine"}},
        {"sliding_window": 4, "use_sliding_window": False},
        {"sliding_window": 64},
        {"sliding_window": 4, "layer_types": ["full_attention"] * 2},
        {"architectures": ["LLaMAForCausalLM"]},
        {"architectures": []},
        {"original_max_position_embeddings": 8},
    ],
    ids=str,
)
def test_harmless_settings_load(torch, transformers, change, tmp_path):
    tiny().save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor(IDS)).logits
    assert_close(Llama.from_pretrained(tmp_path)(lg.tensor(IDS)), expected)


def test_attention_dropout_acts_in_training(torch, transformers, tmp_path):
    model = tiny(attention_dropout=1.0)  # the one rate whose result is not random
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()
    assert_close(model(lg.tensor(IDS)), theirs(torch.tensor(IDS)).logits)


def test_a_pickle_with_the_module_and_attributes_of_version_0_1():
    model, ids = tiny().add_lora(2), lg.tensor(IDS)
    expected = model.generate(ids, 3)
    model._generation_settings = {"max_new_tokens": 3}
    for module in model.modules():
        for name in ("generation_settings", "lora_settings", "lora_dropout", "index", "window", "windows"):
            vars(module).pop(name, None)
    stored = pickle.dumps(model, 2).replace(b"lightgrad.models._model", b"lightgrad.models._llama")
    assert pickle.loads(stored).generate(ids).equal(expected)


def test_bad_input():
    model, ids = tiny(), lg.tensor(IDS)
    with pytest.raises(ShapeError, match=r"input_ids must have shape \(batch, seq\), got \(19,\)"):
        model(ids[0])
    with pytest.raises(ShapeError, match=r"got \(3, 19\) and \(3, 18\)"):
        model.loss(ids, ids[:, 1:])
    with pytest.raises(IndexError):
        model(ids + 50)
    with pytest.raises(ShapeError, match="prompt is empty"):
        model.generate(ids[:, :0])
    with pytest.raises(ArgumentError, match="temperature"):
        model.generate(ids, temperature=-1)
    with pytest.raises(ArgumentError, match="top_k"):
        model.generate(ids, top_k=-1)
    with pytest.raises(ArgumentError, match="top_p"):
        model.generate(ids, top_p=1.1)
