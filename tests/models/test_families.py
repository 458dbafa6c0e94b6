"""Each family beside transformers, on tiny random configs: whole rows, padding, packing and the cache."""

import copy
import json

import numpy as np
import pytest

import lightgrad as lg
from lightgrad import models
from lightgrad.errors import ArgumentError, ShapeError, UnsupportedError
from lightgrad.models import CausalLM, ModelConfig, _attention, from_pretrained
from tests.models.helpers import IDS, TINY, assert_close, tiny

WINDOW = {"sliding_window": 5}
QWEN_WINDOW = {**WINDOW, "use_sliding_window": True, "max_window_layers": 1}
GEMMA = {"head_dim": 12, "query_pre_attn_scalar": 7, **WINDOW}
FAMILIES = {
    "llama": {},
    "mistral": WINDOW,
    "qwen2": {**QWEN_WINDOW, "tie_word_embeddings": True},
    "qwen3": {**QWEN_WINDOW, "head_dim": 12, "attention_bias": True},
    "gemma": {"head_dim": 12},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": {
        **GEMMA,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
            "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0},
        },
    },
}
MASK = np.ones_like(IDS)
MASK[0, :7] = MASK[1, -9:] = 0
LENGTHS = [[8, 1, 10], [19], [2, 17]]
POSITIONS = np.array([np.concatenate([np.arange(n) for n in row]) for row in LENGTHS])


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(_attention, "_STRETCH", 4)


@pytest.fixture(params=FAMILIES)
def pair(request, torch, transformers, tmp_path):
    """Our model, loaded from the folder of theirs. Only their eager attention caps its scores."""
    torch.manual_seed(0)
    settings = copy.deepcopy(TINY | FAMILIES[request.param])
    config = transformers.AutoConfig.for_model(request.param, **settings)
    theirs = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in theirs.parameters():
            if parameter.ndim == 1:  # biases and norms start where a mix-up would not show
                parameter.uniform_(0.2, 0.8)
    theirs.save_pretrained(tmp_path / "theirs")
    return from_pretrained(tmp_path / "theirs"), theirs


def assert_same_gradients(ours, theirs):
    for (name, parameter), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), other.grad.numpy(), 0, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"attention_mask": MASK}, {"position_ids": POSITIONS}],
    ids=["whole", "padded", "packed"],
)
def test_logits_loss_and_gradients(torch, pair, arguments):
    ours, theirs = pair
    is_text = arguments.get("attention_mask", IDS >= 0) > 0
    labels = np.where(is_text & np.roll(is_text, 1, 1) & (IDS % 3 > 0), IDS, -100)
    given, their_given = ({name: lib.tensor(x) for name, x in arguments.items()} for lib in (lg, torch))
    expected = theirs(torch.tensor(IDS), labels=torch.tensor(labels), use_cache=False, **their_given)
    assert_close(ours(lg.tensor(IDS), **given)[lg.tensor(is_text)], expected.logits[is_text])
    expected.loss.backward()
    for _ in range(2):
        ours.zero_grad()
        loss = ours.loss(lg.tensor(IDS), lg.tensor(labels), **given)
        loss.backward()
        assert_close(loss, expected.loss)
        assert_same_gradients(ours, theirs)
        ours.gradient_checkpointing_enable()


def test_transformers_loads_what_is_saved(torch, transformers, pair, tmp_path):
    ours, theirs = pair
    ours.save_pretrained(tmp_path / "ours")
    returned = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "ours", attn_implementation="eager"
    )
    assert type(returned) is type(theirs)
    assert torch.equal(returned(torch.tensor(IDS)).logits, theirs(torch.tensor(IDS)).logits)
    assert from_pretrained(tmp_path / "ours").config == ours.config


def test_cached_pieces_of_padded_rows(torch, pair):
    ours, theirs = pair
    cache, mask, pieces = ours.new_cache(), lg.tensor(MASK), []
    with lg.no_grad():
        for piece in lg.tensor(IDS).split([2, 1, 9, 1, 6], dim=1):
            pieces.append(ours(piece, mask[:, : cache.length + piece.shape[1]], cache=cache))
        expected = theirs(torch.tensor(IDS), torch.tensor(MASK)).logits
        assert_close(lg.cat(pieces, 1)[mask > 0], expected[MASK > 0])
        cache.crop(11)
        assert_close(ours(lg.tensor(IDS[:, 11:]), mask, cache=cache)[2], expected[2, 11:])


def test_each_padded_prompt_continues_as_it_does_alone_in_transformers(torch, pair):
    ours, theirs = pair
    generated = ours.generate(lg.tensor(IDS), 8, attention_mask=lg.tensor(MASK)).tolist()
    for row, ids, mask in zip(generated, IDS, MASK, strict=True):
        prompt = torch.tensor(ids[mask > 0])[None]
        alone = theirs.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=8)
        assert row == ids.tolist() + alone[0, -8:].tolist()


@pytest.mark.parametrize("model_type", FAMILIES)
def test_defaults_are_those_of_transformers(transformers, model_type):
    theirs, ours = (
        transformers.AutoConfig.for_model(model_type),
        ModelConfig.from_dict({"model_type": model_type}),
    )
    assert type(ours) is getattr(models, type(theirs).__name__)
    spelled_out = ModelConfig.from_dict(theirs.to_dict())
    layers = range(ours.num_hidden_layers)
    assert [*map(ours.window_of, layers)] == [*map(spelled_out.window_of, layers)]
    assert vars(ours) | {"layer_types": None} == vars(spelled_out) | {"layer_types": None}


def test_packed_examples_are_alone_in_padded_rows_too():
    model, mask = tiny(), MASK * (POSITIONS < 15)
    logits = model(lg.tensor(IDS), lg.tensor(mask), lg.tensor(POSITIONS))
    assert_close(logits[0, 9:], model(lg.tensor(IDS[:1, 9:]))[0])
    assert_close(logits[2, 2:17], model(lg.tensor(IDS[2:, 2:17]))[0])


def test_generation_reads_only_what_its_cache_lacks():
    model = CausalLM(models.MistralConfig(**TINY | WINDOW))
    read, cache = [], model.new_cache()
    model.model.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0].shape[1]))
    first = model.generate(lg.tensor(IDS[:1, :9]), 4, cache=cache)
    longer, changed = lg.cat([first, first[:, :5]], 1), lg.cat([first[:, :6], first[:, :3]], 1)
    for prompt, unread in [(longer, 6), (changed, 3), (changed, 1), (lg.tensor(IDS[1:, :4]), 4)]:
        expected = model.generate(prompt, 4)
        assert model.generate(prompt, 4, cache=cache).equal(expected)
        assert read[-4:] == [unread, 1, 1, 1]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (
            {"model_type": "gpt2"},
            UnsupportedError,
            "'gpt2'.*llama, mistral, qwen2.*gemma3_text.*lightgrad run",
        ),
        ({"model_type": "gemma", "use_bidirectional_attention": True}, UnsupportedError, "bidirectional"),
        ({"model_type": "gemma", "sliding_window": 4}, UnsupportedError, "sliding_window=4"),
        ({"model_type": "gemma2", "hidden_activation": "relu"}, UnsupportedError, "'relu'"),
        ({"model_type": "gemma2", "attn_logit_softcapping": 0}, ArgumentError, "a positive number"),
        ({"model_type": "gemma3_text", "rope_parameters": {"rope_theta": 5}}, UnsupportedError, "rope_param"),
        ({"model_type": "mistral", "sliding_window": 0}, ArgumentError, "sliding_window must be a positive"),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"] * 32}, ArgumentError, "layer_types"),
        ({"model_type": "qwen3", "architectures": ["Qwen3Model"]}, UnsupportedError, "Qwen3Model"),
    ],
)
def test_refusals(settings, error, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(error, match=message):
        from_pretrained(tmp_path)


def test_bad_masks_and_positions():
    model, ids = tiny(), lg.tensor(IDS)
    with pytest.raises(ShapeError, match=r"attention_mask must have shape \(3, 19\)"):
        model(ids, ids[:, 1:])
    with pytest.raises(ShapeError, match=r"position_ids must have shape \(3, 19\)"):
        model(ids, position_ids=ids[:2])
    with pytest.raises(ShapeError, match="input_ids and attention_mask need the same shape"):
        model.loss(ids, ids, attention_mask=ids[:, 1:])
    with pytest.raises(ArgumentError, match="a cache holds one example a row"):
        model(ids, position_ids=lg.tensor(POSITIONS), cache=model.new_cache())
    with pytest.raises(ShapeError, match="a 1 in each row"):
        model.generate(ids, attention_mask=ids * 0)
