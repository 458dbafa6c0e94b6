"""LoRA adapters, to and from peft."""

import json

import pytest

import lightgrad as lg
from lightgrad.errors import ArgumentError, FileFormatError, UnsupportedError
from lightgrad.models import from_pretrained
from tests.models.helpers import IDS, assert_close, contents, tiny

SETTINGS = {
    "defaults": {},
    "all linear": {"target_modules": "all-linear", "r": 4, "lora_alpha": 12, "use_rslora": True},
    "regular expression": {"target_modules": r".*\.1\.mlp\.(up|down)_proj", "init_lora_weights": "gaussian"},
    "patterns": {
        "target_modules": ["q_proj", "mlp.up_proj", "o_proj"],
        "exclude_modules": ["0.self_attn.o_proj"],
        "rank_pattern": {"^model.layers.0.self_attn.q_proj": 2, "up_proj": 3},
        "alpha_pattern": {r"1\.self_attn\..*": 5},
    },
    "one layer": {"target_modules": ["k_proj", "model.layers.1.mlp.up_proj"], "layers_to_transform": 0},
    "named layers": {"target_modules": ["v_proj"], "layers_to_transform": [1], "layers_pattern": "layers"},
    "dropout": {"lora_dropout": 1.0},  # the one rate whose result is not random
}


@pytest.fixture(scope="session")
def peft(transformers):
    return pytest.importorskip("peft")


@pytest.fixture
def adapted(base, tmp_path):
    """A model with an update that shows, saved in tmp_path / "adapter"."""
    model = from_pretrained(base).add_lora(4, 6)
    for name, parameter in model.named_parameters():
        if name.endswith("lora_B"):
            parameter.data.normal_(0, 0.2)
    model.save_adapter(tmp_path / "adapter")
    return model


def change(folder, **settings):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


@pytest.mark.parametrize("name", SETTINGS)
def test_pefts_adapters_load_train_and_go_back(torch, transformers, peft, base, name, tmp_path):
    config = peft.LoraConfig(task_type="CAUSAL_LM", **SETTINGS[name])
    theirs = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).eval()
    torch.manual_seed(0)
    for parameter in trained(theirs):
        parameter.data.normal_(0, 0.1)
    theirs.save_pretrained(tmp_path / "theirs", safe_serialization=name != "defaults")
    ours, ids, their_ids = from_pretrained(tmp_path / "theirs"), lg.tensor(IDS), torch.tensor(IDS)
    assert_close(ours(ids), theirs(their_ids).logits)
    assert ours.tokenizer.encode("And") == from_pretrained(base).tokenizer.encode("And")

    ours.train().loss(ids, ids).backward()
    theirs.train()(their_ids, labels=their_ids).loss.backward()
    for parameter, other in zip(trained(ours), trained(theirs), strict=True):
        assert_close(parameter.grad, other.grad, 5e-6)

    lg.optim.SGD(trained(ours), lr=0.1).step()
    ours.save_adapter(tmp_path / "ours")
    returned = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "ours")
    assert_close(ours.eval()(ids), returned(their_ids).logits)


def test_peft_loads_a_new_adapter_and_the_merged_model_is_the_same(torch, peft, adapted, tmp_path):
    expected = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")(torch.tensor(IDS)).logits
    assert_close(adapted(lg.tensor(IDS)), expected)
    from_pretrained(tmp_path / "adapter").save_pretrained(tmp_path / "merged")
    assert_close(from_pretrained(tmp_path / "merged")(lg.tensor(IDS)), expected)


def test_a_base_that_has_moved(adapted, base, tmp_path):
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"adapter_config\.json needs its base.*base=.*base'"):
        from_pretrained(tmp_path / "adapter")
    assert_close(
        from_pretrained(tmp_path / "adapter", base=moved)(lg.tensor(IDS)), adapted(lg.tensor(IDS)), 0
    )
    with pytest.raises(ArgumentError, match="base is for adapters"):
        from_pretrained(moved, base=moved)

    for name, data in contents(tmp_path / "adapter").items():  # now the folder is its own base
        (moved / name).write_bytes(data)
    assert_close(from_pretrained(moved)(lg.tensor(IDS)), adapted(lg.tensor(IDS)), 0)
    with pytest.raises(UnsupportedError, match="has an adapter too"):
        from_pretrained(tmp_path / "adapter", base=moved)


def test_an_adapter_does_not_name_a_base_that_it_was_merged_into(adapted, base, tmp_path):
    adapted.save_pretrained(base)
    adapted.save_adapter(tmp_path / "adapter")
    with pytest.raises(ArgumentError, match="names no base model"):
        from_pretrained(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"peft_type": "IA3"}, UnsupportedError, "peft_type='IA3'.*lightgrad run"),
        ({"task_type": "SEQ_CLS"}, UnsupportedError, "task_type"),
        ({"use_dora": True}, UnsupportedError, "use_dora"),
        ({"bias": "all"}, UnsupportedError, "bias='all'"),
        ({"modules_to_save": ["lm_head"]}, UnsupportedError, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, UnsupportedError, "pissa"),
        ({"a_later_variant": {"size": 2}}, UnsupportedError, "a_later_variant"),
        ({"target_modules": ["lm_head"]}, UnsupportedError, "names lm_head"),
        ({"target_modules": ["embed_tokens"]}, UnsupportedError, "names model.embed_tokens"),
        ({"target_modules": ["c_attn"]}, ArgumentError, "no projection to adapt"),
        ({"target_modules": "("}, ArgumentError, "malformed"),
        ({"rank_pattern": [2]}, ArgumentError, "malformed"),
        ({"r": "4"}, ArgumentError, "rank must be"),
        ({"lora_alpha": "6"}, ArgumentError, "alpha must be"),
        ({"lora_alpha": None}, ArgumentError, "alpha must be"),
        ({"lora_dropout": 2}, ArgumentError, "lora_dropout must be"),
        ({"use_rslora": "false"}, ArgumentError, "use_rslora must be"),
        ({"r": 2**14}, FileFormatError, r"has shape \(4, 32\)"),
        ({"target_modules": ["q_proj"]}, FileFormatError, "has no place for"),
    ],
)
def test_settings_that_would_give_other_results_are_refused(adapted, settings, error, message, tmp_path):
    with pytest.raises(error, match=message) as raised:
        from_pretrained(change(tmp_path / "adapter", **settings))
    assert "adapter_config.json" in str(raised.value)


def test_what_cannot_be_saved(adapted, base, tmp_path):
    with pytest.raises(ArgumentError, match="has no LoRA"):
        tiny().save_adapter(tmp_path)
    with pytest.raises(ArgumentError, match="holds a model"):
        adapted.save_adapter(base)
    (tmp_path / "adapter" / "added_tokens.json").write_text("{}")
    with pytest.raises(ArgumentError, match=r"holds added_tokens\.json"):
        adapted.save_adapter(tmp_path / "adapter")
