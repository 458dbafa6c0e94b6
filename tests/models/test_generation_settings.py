"""generation_config.json, padding and a full context."""

import json

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models import Llama, _sampling
from tests.models.helpers import IDS, tiny

PROMPTS = np.insert(IDS[:, :3], 0, 1, axis=1)  # after the start token


def saved_with(folder, settings, name="generation_config.json"):
    tiny().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    others = json.loads((folder / name).read_text()) if name == "config.json" else {}
    (folder / name).write_text(json.dumps(others | settings))
    return Llama.from_pretrained(folder)


# Each is made from the rows of new tokens that the model writes without settings.
SETTINGS = {
    "repetition_penalty": lambda rows: {"repetition_penalty": 1.8},
    "a reward for repetition": lambda rows: {"repetition_penalty": 0.5},
    "no_repeat_ngram_size": lambda rows: {"no_repeat_ngram_size": 1},
    "repeated pairs": lambda rows: {"no_repeat_ngram_size": 2, "repetition_penalty": 0.2},
    "bad_words_ids": lambda rows: {"bad_words_ids": [rows[0][2:4], rows[1][:1]]},
    "a stop token as a bad word": lambda rows: {"bad_words_ids": [rows[0][3:4]], "eos_token_id": rows[0][3]},
    "suppress_tokens": lambda rows: {"suppress_tokens": rows[0][3:5]},
    "begin_suppress_tokens": lambda rows: {"begin_suppress_tokens": rows[0][:3]},
    "min_new_tokens": lambda rows: {"min_new_tokens": 3, "eos_token_id": [rows[0][2], rows[1][3]]},
    "min_length": lambda rows: {"min_length": 7, "eos_token_id": [rows[0][2], rows[1][3]]},
    "pad_token_id": lambda rows: {"pad_token_id": 49, "eos_token_id": rows[0][2]},
    "max_length": lambda rows: {"max_length": 9},
    "max_new_tokens": lambda rows: {"max_length": 9, "max_new_tokens": 30},
    "a temperature without sampling": lambda rows: {"temperature": 5.0, "typical_p": 0.5, "max_length": 9},
}


@pytest.mark.parametrize("case", SETTINGS)
def test_greedy_text_is_that_of_transformers(torch, transformers, case, tmp_path):
    plain = tiny().generate(lg.tensor(PROMPTS))
    ours = saved_with(tmp_path, SETTINGS[case](plain[:, 4:].tolist()))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = theirs.generate(torch.tensor(PROMPTS), attention_mask=torch.ones(PROMPTS.shape)).tolist()
    assert ours.generate(lg.tensor(PROMPTS)).tolist() == expected != plain.tolist()


def test_settings_in_an_old_config_json_count_and_are_saved(torch, transformers, tmp_path):
    ours = saved_with(tmp_path, {"repetition_penalty": 1.8}, "config.json")
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).generate(torch.tensor(PROMPTS))
    assert expected.tolist() != tiny().generate(lg.tensor(PROMPTS)).tolist()
    ours.save_pretrained(tmp_path)
    for model in (ours, Llama.from_pretrained(tmp_path)):
        assert model.generate(lg.tensor(PROMPTS)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.6, "top_p": 0.7},
        {"min_p": 0.3},
        {"top_k": 4, "repetition_penalty": 2.0},
        {"temperature": 9.0},
    ],
    ids=str,
)
def test_sampling_has_the_chances_of_transformers(torch, transformers, settings, tmp_path):
    tiny(vocab_size=70).save_pretrained(tmp_path)  # more tokens than the top_k that goes without saying
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, **settings}))
    ours, prompt = Llama.from_pretrained(tmp_path), PROMPTS[:1]
    output = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).generate(
        torch.tensor(prompt), max_new_tokens=1, output_scores=True, return_dict_in_generate=True
    )
    expected = output.scores[0].softmax(-1)[0].numpy()
    drawn = ours.generate(lg.tensor(prompt).expand(2000, 4), 1, seed=0)[:, -1].numpy()
    assert set(drawn) == set(np.flatnonzero(expected))
    np.testing.assert_allclose(np.bincount(drawn, minlength=70) / 2000, expected, atol=0.04)
    assert ours.generate(lg.tensor(prompt), 1, temperature=0)[0, -1].item() == expected.argmax()


def test_every_setting_of_transformers_is_applied_refused_or_harmless(transformers):
    tokens = "bos_token_id eos_token_id pad_token_id decoder_start_token_id"
    of_beams = "early_stopping length_penalty num_beam_groups diversity_penalty low_memory"
    same_text = "renormalize_logits remove_invalid_values return_dict_in_generate max_matching_ngram_size"
    of_speed = ("cache", "compile", "assistant", "lookbehind", "lookup", "speculation", "batching", "prefill")
    unknown = set(transformers.GenerationConfig().to_dict()) - set(_sampling.SETTING_NAMES)
    unknown -= set(f"{tokens} {of_beams} {same_text} transformers_version _from_model_config".split())
    assert not [name for name in unknown if not any(word in name for word in (*of_speed, "output_"))]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"num_beams": 4}, UnsupportedError),
        ({"stop_strings": ["a"]}, UnsupportedError),
        ({"forced_eos_token_id": 0}, UnsupportedError),
        ({"cache_implementation": "quantized"}, UnsupportedError),
        ({"typical_p": 0.5, "do_sample": True}, UnsupportedError),
        ({"repetition_penalty": "1.1"}, ArgumentError),
        ({"bad_words_ids": [3]}, ArgumentError),
        ({"max_length": 4}, ArgumentError),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_applied_is_named_when_generating(settings, error, tmp_path):
    model = saved_with(tmp_path, settings)
    with pytest.raises(error, match=rf"generation_config\.json: {next(iter(settings))}"):
        model.generate(lg.tensor(PROMPTS))
    model.generation_settings.clear()
    assert model.generate(lg.tensor(PROMPTS)).shape == (3, 24)


def test_the_commands_and_the_settings(run, fails, base, text_file, out):
    path, command = base / "generation_config.json", ["generate", base, "--prompt", "And"]
    plain = run(*command, "--temperature", 0, "--max-new-tokens", 9)[1]
    path.write_text(json.dumps({"do_sample": False, "max_new_tokens": 9, "repetition_penalty": 0.3}))
    model = Llama.from_pretrained(base)
    ids = model.generate(lg.tensor([model.tokenizer.encode("And")]))[0, 1:].tolist()
    assert run(*command)[1] == model.tokenizer.decode(ids) + "\n" != plain
    path.write_text('{"num_beams": 2}')
    assert "num_beams=2 is not supported" in fails(*command)
    assert run("train", text_file, "--model", base, "--steps", 1, "--context", 8, "--out", out)[0] == 0


@pytest.mark.parametrize(
    ("settings", "prompts"),
    [
        ({"pad_token_id": 0}, [[0, 0, 5, 6], [7, 8, 5, 6]]),
        ({"pad_token_id": 0}, [[5, 6, 7, 0]]),
        ({"eos_token_id": 2}, [[2, 1, 5, 6], [1, 8, 5, 6]]),
        ({"eos_token_id": 2, "pad_token_id": 2}, [[1, 5, 2, 2], [1, 8, 5, 6]]),
    ],
)
def test_padded_prompts_are_refused(settings, prompts):
    with pytest.raises(UnsupportedError, match="padded with token"):
        tiny(**settings).generate(lg.tensor(prompts))


def test_a_stop_token_that_starts_every_prompt_or_ends_a_turn_is_no_padding():
    model = tiny(bos_token_id=2, eos_token_id=2, pad_token_id=2)
    assert model.generate(lg.tensor([[2, 5, 2, 6], [2, 7, 8, 2]]), 1).shape == (2, 5)


@pytest.mark.parametrize("prompt", ["And then", "And then it sleeps. " * 30])
def test_a_full_context_keeps_the_start_token(run, base, prompt):
    model = Llama.from_pretrained(base)
    ids = model.tokenizer.encode(prompt)
    window = list(ids)
    for _ in range(80):
        if len(window) >= 64:
            window = [1, *window[-47:]]
        window.append(model(lg.tensor([window]))[0, -1].argmax().item())
        ids.append(window[-1])
    _, output, _ = run("generate", base, "--prompt", prompt, "--temperature", 0, "--max-new-tokens", 80)
    assert output == model.tokenizer.decode(ids[1:]) + "\n"


@pytest.mark.parametrize("settings", [{"top_k": -1}, {"penalty_alpha": 0.6, "top_k": 1}])
def test_settings_that_greedy_text_does_not_use_are_harmless(settings, tmp_path):
    prompts = lg.tensor(PROMPTS)
    assert saved_with(tmp_path, settings).generate(prompts).equal(tiny().generate(prompts))
