"""Special tokens and streaming, with a tokenizer in the form that Llama 2 was published in."""

import json

import pytest

from lightgrad.errors import FileFormatError
from lightgrad.models._tokenizer import ByteTokenizer, read_tokenizer

tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁Hi.a", "▁H", "▁Hi"]
TEXTS = ["Hi.</s>", "<s>Hi</s> Hi</s>Hi", " Hi  a", "a <pad>a<x> <y>é", ""]
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
EXACT = {"normalized": False, "special": True}


def write(folder, settings, starts=True, **files):
    model = tokenizers.models.BPE(
        {word: number for number, word in enumerate(WORDS)}, [("▁", "H"), ("▁H", "i")], byte_fallback=True
    )
    tokenizer, steps, undo = tokenizers.Tokenizer(model), tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    tokenizer.decoder = undo.Sequence(
        [undo.Replace("▁", " "), undo.ByteFallback(), undo.Fuse(), undo.Strip(" ", 1)]
    )
    tokenizer.add_special_tokens([tokenizers.AddedToken(word, normalized=True) for word in WORDS[:3]])
    if starts:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return with_settings(folder, {"config": {"model_type": "llama"}, "tokenizer_config": settings, **files})


def with_settings(folder, files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return read_tokenizer(folder, files["config"]["model_type"])


def assert_same_as_theirs(ours, theirs, texts):
    for text in texts:
        ids = theirs(text).input_ids
        assert ours.encode(text) == ids
        assert [token for piece in ours.encode_long([text]) for token in piece] == ids
        assert ours.decode(ids[1:]) == theirs.decode(ids[1:])


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        (LLAMA, {}),
        (LLAMA | {"legacy": True}, {}),
        (LLAMA | {"add_prefix_space": False}, {}),
        (LLAMA | {"split_special_tokens": True}, {}),
        (LLAMA | {"add_bos_token": False, "add_eos_token": True}, {}),
        (LLAMA | {"pad_token": "<pad>", "additional_special_tokens": ["<y>", "<x>"]}, {}),
        (LLAMA, {"special_tokens_map": {"pad_token": {"content": "<pad>", "lstrip": True}}}),
        (LLAMA, {"added_tokens": {"<y>": len(WORDS) + 1, "<x>": len(WORDS)}}),
        ({"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}, {}),
        ({}, {"config": {"model_type": "llama", "tokenizer_class": "LlamaTokenizer"}}),
        (LLAMA | {"legacy": True, "add_bos_token": True}, {"config": {"model_type": "mistral"}}),
        (GENERIC, {}),
        (GENERIC | {"added_tokens_decoder": {"2": {"content": "</s>", **EXACT}}}, {}),
        (GENERIC | {"added_tokens_decoder": {str(len(WORDS)): {"content": "<x>", **EXACT}}}, {}),
    ],
    ids=range(14),
)
def test_ids_and_text_are_those_of_transformers(transformers, settings, files, tmp_path):
    ours = write(tmp_path, settings, **files)
    assert_same_as_theirs(ours, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"])
def test_the_other_families(transformers, model_type, tmp_path):
    texts = [*TEXTS, "It's 2024:\n\n  cafe\u0301 😀<|endoftext|> <bos>Hi<eos>"]
    if model_type.startswith("qwen"):
        made = transformers.Qwen2Tokenizer().train_new_from_iterator(texts, 280, show_progress=False)
    else:
        words = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *WORDS[3:]]
        vocab = {word: number for number, word in enumerate(words)}
        made = transformers.GemmaTokenizer(vocab, [("▁", "H"), ("▁H", "i")], add_bos_token=True)
    made.save_pretrained(tmp_path)
    ours = with_settings(tmp_path, {"config": {"model_type": model_type}})
    assert_same_as_theirs(ours, transformers.AutoTokenizer.from_pretrained(tmp_path), texts)


@pytest.mark.parametrize("starts", [False, True])
def test_add_bos_token_gives_one_start_token(starts, tmp_path):
    tokenizer = write(tmp_path, LLAMA | {"add_bos_token": True}, starts)
    expected = [WORDS.index(word) for word in ("<s>", "▁Hi", ".", "</s>")]
    assert tokenizer.encode("Hi.</s>") == expected
    assert [token for piece in tokenizer.encode_long(["Hi.</s>"]) for token in piece] == expected


def test_damaged_settings_are_named(tmp_path):
    with pytest.raises(FileFormatError, match=r"tokenizer_config\.json.* is damaged"):
        write(tmp_path, {"added_tokens_decoder": [3]}).encode("a")


@pytest.mark.parametrize("prompt", ["a", "€€", "a\ufffd"])
@pytest.mark.parametrize(
    "data",
    [
        *(
            "😀".encode() + rest
            for rest in ("é".encode(), b"\x80", b"\x80 a\x80 a", b"\xf0\x9f", b"\x80\xc3\xa9")
        ),
        b"a\xe2",
        b"\xff\n\n",
    ],
    ids=repr,
)
def test_a_stray_byte_in_a_stream_spoils_nothing_else(prompt, data, tmp_path):
    tokenizer = write(tmp_path, LLAMA)
    ids = [WORDS.index({32: "▁", 97: "a"}.get(byte, f"<0x{byte:02X}>")) for byte in data]
    expected = data.decode(errors="replace")
    assert "".join(tokenizer.decode_stream(tokenizer.encode(prompt), ids)) == expected
    assert "".join(ByteTokenizer().decode_stream(prompt.encode(), data)) == expected
