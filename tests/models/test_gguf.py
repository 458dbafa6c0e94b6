"""Exported files, read back by `gguf` and transformers, and run by llama.cpp where it is installed."""

import copy
import itertools
import json

import numpy as np
import pytest

import lightgrad as lg
from lightgrad.cli import main
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.models import ByteTokenizer, CausalLM, ModelConfig, export_gguf, from_pretrained
from tests.models.helpers import TEXT, TINY, contents

gguf = pytest.importorskip("gguf")
tokenizers = pytest.importorskip("tokenizers")

SIZES = {"vocab_size": 420, "hidden_size": 64, "intermediate_size": 96, "initializer_range": 0.1}
IDS = np.random.default_rng(0).integers(420, size=24).tolist()
SPECIAL = ["<unk>", "<s>", "</s>", "<|stop|>"]
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}<|stop|>{% endfor %}"
CORPUS = [TEXT, "I'll pay 12345, they'RE   told.\r\n\r\n  a/b://\n/c camelCase\t\t"]
AWKWARD = [
    *CORPUS,
    "",
    "  two  spaces ",
    "\n\n",
    "日本語 🦙 e\u20dd",
    "1234567.89",
    "a<|stop|>b <s> c<tool>d",
]
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?"
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
PATTERNS = {"llama-bpe": LLAMA3, "dbrx": LLAMA3, "qwen2": LLAMA3.replace("{1,3}", ""), "tekken": TEKKEN}
BYTE_PAIRS = ["gpt-2", "smollm", *PATTERNS]
PIECES = ["prepending", "escaping", "always", "first"]

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
STRETCHED = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 4.0}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 5}
MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "head_dim": 32},
    "llama 3": {"rope_scaling": STRETCHED, "tie_word_embeddings": True},
    "llama linear": {"rope_scaling": LINEAR},
    "mistral": {"sliding_window": 40},
    "qwen2": {"tie_word_embeddings": True, "rope_scaling": YARN},
    "qwen3": {"head_dim": 32, "rope_scaling": YARN | {"attention_factor": 1.5}},
    "gemma": {"head_dim": 32},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": {**GEMMA, "num_hidden_layers": 6, "rope_scaling": LINEAR, "rope_local_base_freq": 30.0},
}


def byte_pairs(kind):
    steps = tokenizers.pre_tokenizers
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind in ("llama-bpe", "tekken")))
    # Trained on whole lines, its merges cross every place where a pattern might cut.
    backend.pre_tokenizer = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL,
        initial_alphabet=steps.ByteLevel.alphabet(),
        max_token_length=4,
    )
    backend.train_from_iterator(CORPUS, trainer)
    cuts = [steps.Digits(individual_digits=True)] * (kind == "smollm")
    cuts += [steps.Split(tokenizers.Regex(PATTERNS[kind]), "isolated")] if kind in PATTERNS else []
    last = steps.ByteLevel(add_prefix_space=False, use_regex=kind not in PATTERNS)
    backend.pre_tokenizer, backend.decoder = steps.Sequence([*cuts, last]), tokenizers.decoders.ByteLevel()
    return backend


def pieces(kind):
    """As transformers converts SentencePiece's files: each way to cut a piece in two is a merge."""
    text = "▁" + CORPUS[0][:36].replace(" ", "▁") + "▁▁▁"
    parts = dict.fromkeys(text[i : i + n] for n in (2, 3, 4, 1) for i in range(len(text) - n + 1))
    tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *parts]
    merges = [(x[:i], x[i:]) for x in parts for i in range(1, len(x))]
    vocabulary = dict(zip(tokens, itertools.count()))
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
    )
    backend.add_special_tokens(SPECIAL)
    steps, escape = tokenizers.normalizers, tokenizers.normalizers.Replace(" ", "▁")
    if kind == "prepending":
        backend.normalizer = steps.Sequence([steps.Prepend("▁"), escape])
    elif kind == "escaping":
        backend.normalizer = escape
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=kind, split=False)
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return backend


def saved(folder, family="llama", vocabulary="smollm", dtype=lg.float32, **settings):
    lg.manual_seed(0)
    given = TINY | SIZES | {"model_type": family.split()[0], "eos_token_id": 2} | MODELS[family] | settings
    model = CausalLM(ModelConfig.from_dict(copy.deepcopy(given)))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases and norms start where a mix-up would not show
            parameter.data.uniform_(0.2, 0.8)
    model.to(dtype).save_pretrained(folder)
    backend = (pieces if vocabulary in PIECES else byte_pairs)(vocabulary)
    backend.add_tokens([tokenizers.AddedToken("<tool>", normalized=False)])
    backend.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    return folder


def exported(folder, quantize=None):
    export_gguf(folder, folder / "model.gguf", quantize)
    return folder / "model.gguf"


def read(path):
    reader = gguf.GGUFReader(path)
    return {key: field.contents() for key, field in reader.fields.items()}, {
        x.name: x for x in reader.tensors
    }


def logits_of(folder):
    return from_pretrained(folder)(lg.tensor([IDS]))[0].detach().numpy()


@pytest.fixture
def llama_cpp():
    engine = pytest.importorskip("llama_cpp")
    exact = {"type_k": 0, "type_v": 0}  # a float32 cache
    return lambda path: engine.Llama(
        str(path), n_ctx=32, logits_all=True, n_threads=1, n_threads_batch=1, verbose=False, **exact
    )


@pytest.mark.parametrize("family", MODELS)
def test_llama_cpp_computes_the_same_logits(llama_cpp, tmp_path, family):
    folder = saved(tmp_path, family, "escaping" if "gemma" in family else "qwen2")
    engine = llama_cpp(exported(folder))
    engine.eval(IDS)
    # Its GELU is a table of float16.
    np.testing.assert_allclose(
        engine.scores[: len(IDS)], logits_of(folder), 0, 1e-2 if "gemma" in family else 1e-4
    )


@pytest.mark.parametrize("kind", BYTE_PAIRS + PIECES)
def test_llama_cpp_gives_the_same_ids(llama_cpp, tmp_path, kind):
    folder = saved(tmp_path, vocabulary=kind)
    engine, tokenizer = llama_cpp(exported(folder)), from_pretrained(folder).tokenizer
    for text in AWKWARD:
        if kind == "always":  # which adds no space to one that is there, as llama.cpp does
            text = text.lstrip(" ").replace("> ", ">")
        text = f"<|stop|>{text}" if kind == "first" else text  # a conversation begins with a special token
        assert engine.tokenize(text.encode(), special=True) == tokenizer.encode(text), text


def test_llama_cpp_runs_a_model_of_bytes(llama_cpp, tmp_path):
    model = CausalLM(ModelConfig.from_dict(TINY | {"vocab_size": 256}))
    model.tokenizer = ByteTokenizer()
    model.save_pretrained(tmp_path)
    engine = llama_cpp(exported(tmp_path))
    for text in map(str.encode, AWKWARD):
        assert engine.tokenize(text) == list(text)
    assert engine.token_eos() == 255


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_transformers_reads_the_same_model(torch, transformers, tmp_path, family):
    pytest.importorskip("accelerate")
    folder = saved(tmp_path / "model", family, rope_scaling=None, attention_bias=False, mlp_bias=False)
    export_gguf(folder, tmp_path / "model.gguf")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="model.gguf")
    np.testing.assert_allclose(theirs(torch.tensor([IDS])).logits[0].detach(), logits_of(folder), 0, 1e-4)


@pytest.mark.parametrize("kind", BYTE_PAIRS + PIECES)
def test_the_vocabulary_and_its_roles(tmp_path, kind):
    keys, _ = read(exported(saved(tmp_path, vocabulary=kind)))
    ids = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).get_vocab()
    assert keys["tokenizer.chat_template"] == TEMPLATE
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in keys.items()}
    assert keys["pre"] == ("default" if kind in PIECES else kind)
    assert keys["tokens"][: len(ids)] == sorted(ids, key=ids.get)
    assert len(set(keys["tokens"])) == SIZES["vocab_size"]
    kinds = [gguf.TokenType(keys["token_type"][i]).name for i in (3, 300, ids["<tool>"], -1)]
    assert kinds == ["CONTROL", "NORMAL", "USER_DEFINED", "UNUSED"]
    assert [keys[f"{role}_token_id"] for role in ("bos", "eos", "eot")] == [1, 2, 3]
    assert keys["add_bos_token"] == (kind in PIECES)


@pytest.mark.parametrize(
    ("quantize", "tied", "expected", "error"),
    [
        (None, False, ["BF16", "BF16", "BF16", "BF16"], 0),
        ("f16", True, ["F16", "F16", "F16", None], 1e-7),
        ("q8_0", False, ["Q8_0", "Q8_0", "F16", "Q8_0"], 2e-3),
        ("q4_0", False, ["Q4_0", "Q4_0", "F16", "Q8_0"], 5e-2),
        ("q4_0", True, ["Q8_0", "Q4_0", "F16", None], 5e-2),
    ],
)
def test_which_tensors_keep_more_bits(tmp_path, quantize, tied, expected, error):
    saved(tmp_path, dtype=lg.bfloat16, tie_word_embeddings=tied, intermediate_size=48)
    _, tensors = read(exported(tmp_path, quantize))
    chosen = [
        tensors.get(f"{name}.weight") for name in ("token_embd", "blk.1.ffn_up", "blk.1.ffn_down", "output")
    ]
    assert [x and x.tensor_type.name for x in chosen] == expected
    assert {x.tensor_type.name for x in tensors.values() if len(x.shape) == 1} == {"F32"}
    weight = from_pretrained(tmp_path).model.layers[1].mlp.up_proj.weight.detach().numpy()
    np.testing.assert_allclose(gguf.dequantize(chosen[1].data, chosen[1].tensor_type), weight, 0, error)


def test_an_adapter_is_merged_without_rounding(tmp_path, capsys):
    model = from_pretrained(saved(tmp_path / "base", dtype=lg.bfloat16), "auto").add_lora(2, 6)
    layer = model.model.layers[0].mlp.up_proj
    layer.lora_B.data.normal_(0, 1e-4)
    model.save_adapter(tmp_path / "adapter")
    assert main(["export", str(tmp_path / "adapter"), "--gguf", str(tmp_path / "tuned.gguf")]) == 0
    assert "tuned.gguf" in capsys.readouterr().out
    weight, up, down = (x.detach().float().numpy() for x in (layer.weight, layer.lora_B, layer.lora_A))
    merged = read(tmp_path / "tuned.gguf")[1]["blk.0.ffn_up.weight"].data
    np.testing.assert_allclose(merged, weight + 3 * up @ down, 0, 1e-7)


def test_a_window_that_llama_cpp_lacks_limits_the_context(tmp_path):
    assert read(exported(saved(tmp_path, "mistral")))[0]["llama.context_length"] == 40


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"hidden_act": "gelu_pytorch_tanh"}),
        ("qwen2", {"head_dim": 32}),
        ("qwen2", {"rope_scaling": STRETCHED}),
        ("qwen3", {"rope_scaling": YARN | {"beta_fast": 8}}),
        ("qwen3", {"attention_bias": True}),
        ("gemma", {"tie_word_embeddings": False}),
        ("gemma2", {"query_pre_attn_scalar": 7}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(tmp_path, family, settings):
    with pytest.raises(UnsupportedError, match=f"llama.cpp does not support .* {next(iter(settings))}="):
        exported(saved(tmp_path, family, **settings))


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("qwen2", lambda x: x["pre_tokenizer"]["pretokenizers"][0].update(pattern={"Regex": "z+"}), r"z\+"),
        ("gpt-2", lambda x: x.update(normalizer={"type": "Lowercase"}), "Lowercase"),
        ("gpt-2", lambda x: x["added_tokens"][3].update(rstrip=True), "rstrip"),
        ("first", lambda x: x["pre_tokenizer"].update(split=True), "Metaspace"),
        ("first", lambda x: x["model"]["merges"].remove(["▁D", "é"]), "do not merge"),
    ],
)
def test_what_llama_cpp_would_split_otherwise_is_refused(tmp_path, kind, change, message):
    path = saved(tmp_path, vocabulary=kind) / "tokenizer.json"
    change(description := json.loads(path.read_text()))
    path.write_text(json.dumps(description))
    with pytest.raises(UnsupportedError, match=message):
        exported(tmp_path)


def test_a_failure_leaves_every_file_as_it_was(tmp_path):
    exported(saved(tmp_path))
    model = from_pretrained(tmp_path)
    model.lm_head.weight.data[0, 0] = 1e30
    model.save_pretrained(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ArgumentError, match=r"lm_head\.weight.* not finite in Q8_0"):
        exported(tmp_path, "q8_0")
    with pytest.raises(ArgumentError, match="is not a GGUF file"):
        export_gguf(tmp_path, tmp_path / "model.safetensors")
    assert contents(tmp_path) == before
