"""Model folders: shards, dtypes, tokenizers, saving over others, and files that are damaged."""

import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core.kernels import allocator
from lightgrad.errors import ArgumentError, FileFormatError, UnsupportedError
from lightgrad.models import Llama, _tokenizer, pretrained
from tests.models.helpers import IDS, INDEX, TEXT, assert_close, contents, their_tiny, tiny


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_single_and_sharded_files_of_each_dtype(torch, transformers, dtype, shard_size, tmp_path):
    theirs = their_tiny(torch, transformers, tie_word_embeddings=True).to(getattr(torch, dtype))
    theirs.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / INDEX).exists() == (shard_size == "10KB")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    expected = theirs(torch.tensor(IDS)).logits
    assert_close(Llama.from_pretrained(tmp_path)(lg.tensor(IDS)), expected)

    as_stored = Llama.from_pretrained(tmp_path, "auto")
    assert as_stored.lm_head.weight.dtype is (lg.bfloat16 if dtype == "bfloat16" else lg.float32)
    as_stored.compute_dtype = lg.float32
    assert_close(as_stored(lg.tensor(IDS)), expected)


@pytest.mark.parametrize("dtype", [lg.float32, lg.bfloat16, lg.float16])
def test_loading_holds_one_copy_of_the_weights(dtype, tmp_path):
    tiny(hidden_size=256, intermediate_size=512, num_hidden_layers=8).save_pretrained(tmp_path)
    allocator.empty_cache()
    before = allocator.statistics()["used"]
    tracemalloc.start()  # sees what safetensors reads
    try:
        model = Llama.from_pretrained(tmp_path, dtype)
        peak = tracemalloc.get_traced_memory()[1] + allocator.statistics()["peak"] - before
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * sum(parameter.nbytes for parameter in model.parameters())


def test_the_stop_tokens_of_generation_config_count(torch, transformers, tmp_path):
    theirs, prompt = their_tiny(torch, transformers), torch.tensor(IDS[:1, :4])
    unstopped = theirs.generate(prompt, max_new_tokens=12)[0].tolist()
    theirs.generation_config = transformers.GenerationConfig(
        eos_token_id=[49, unstopped[8]], min_p=0.1, do_sample=True
    )
    theirs.save_pretrained(tmp_path / "theirs")
    ours = Llama.from_pretrained(tmp_path / "theirs")
    expected = theirs.generate(prompt, max_new_tokens=12, do_sample=False).tolist()
    assert ours.generate(lg.tensor(prompt.numpy()), 12, 0).tolist() == expected != [unstopped]
    ours.save_pretrained(tmp_path / "ours")
    returned = transformers.GenerationConfig.from_pretrained(tmp_path / "ours")
    assert (returned.eos_token_id, returned.min_p) == ([49, unstopped[8]], 0.1)


@pytest.mark.parametrize(
    "name",
    ["../outside.safetensors", "{outside}", r"..\outside.safetensors", "config.json", "a\0.safetensors", 3],
)
def test_an_index_cannot_point_outside_its_folder(sharded, name):
    outside = shutil.copy(sharded / "part-0.safetensors", sharded.parent / "outside.safetensors")
    name = name.format(outside=outside) if isinstance(name, str) else name
    (sharded / INDEX).write_text(json.dumps({"weight_map": {"a": name, "b": "part-1.safetensors"}}))
    with pytest.raises(FileFormatError, match=r"index\.json lists .* not a \.safetensors file in its folder"):
        Llama.from_pretrained(sharded)


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("part-1.safetensors", None, FileNotFoundError),
        ("part-1.safetensors", slice(-1), FileFormatError),
        ("part-0.safetensors", b"version https://git-lfs.github.com/spec/v1\n", FileFormatError),
        (INDEX, slice(-1), FileFormatError),
        (INDEX, b'{"weight_map": []}', FileFormatError),
        (INDEX, b'{"weight_map": {"a": "part-0.safetensors"}}', FileFormatError),
        ("config.json", b"[]", FileFormatError),
        ("generation_config.json", b"", FileFormatError),
        ("generation_config.json", b'{"eos_token_id": [[1]]}', ArgumentError),
        ("adapter_config.json", b'{"peft_type": "IA3"}', UnsupportedError),
    ],
)
def test_the_file_at_fault_is_named(sharded, name, data, error):
    path = sharded / name
    if data is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[data] if isinstance(data, slice) else data)
    with pytest.raises(error, match=re.escape(str(path))):
        Llama.from_pretrained(sharded)


def test_repeats_and_integers_are_refused(sharded):
    weights = lg.load(sharded / "part-0.safetensors")
    lg.save({name: weight.to(lg.uint8) for name, weight in weights.items()}, sharded / "part-0.safetensors")
    with pytest.raises(FileFormatError, match=r"part-0.*has the dtype U8"):
        Llama.from_pretrained(sharded)
    lg.save(weights, sharded / "part-1.safetensors")
    with pytest.raises(FileFormatError, match=r"part-1.* repeats .*part-0"):
        Llama.from_pretrained(sharded)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_files_as_windows_saves_them(base, encoding):
    clean = Llama.from_pretrained(base)
    for path in base.glob("*.json"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    model = Llama.from_pretrained(base)
    assert (model.config, model.tokenizer.encode(TEXT)) == (clean.config, clean.tokenizer.encode(TEXT))


def test_the_tokenizer_is_saved_with_the_model(transformers, base, out):
    model = Llama.from_pretrained(base)
    model.save_pretrained(out)
    ids = model.tokenizer.encode(TEXT)
    assert ids == transformers.AutoTokenizer.from_pretrained(out)(TEXT).input_ids
    assert model.tokenizer.decode(ids[1:]) == TEXT
    assert sorted(contents(out)) == sorted(contents(base))


def test_transformers_reads_the_byte_tokenizer(transformers, run, text_file, out):
    run("train", text_file, "--steps", 1, "--out", out)
    theirs = transformers.AutoTokenizer.from_pretrained(out)
    text = "".join(map(chr, range(0x900))) + "€ 😀 , ."
    assert theirs(text).input_ids == list(text.encode())
    assert theirs.decode(list(text.encode())) == text


def test_an_unusable_tokenizer_is_named(base):
    (base / "tokenizer.json").write_text('{"model": 3}')
    with pytest.raises(FileFormatError, match=r"tokenizer\.json is not a tokenizer"):
        Llama.from_pretrained(base).tokenizer.encode("a")
    (base / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        Llama.from_pretrained(base).tokenizer.encode("a")


def test_a_text_encoded_in_pieces_has_the_ids_of_the_whole(base, monkeypatch):
    monkeypatch.setattr(_tokenizer, "_PIECE_LENGTH", 40)
    tokenizer = Llama.from_pretrained(base).tokenizer
    blocks = [TEXT[start : start + 7] for start in range(0, len(TEXT), 7)]
    assert np.concatenate(list(tokenizer.encode_long(blocks))).tolist() == tokenizer.encode(TEXT)


def test_streamed_text_survives_tokens_that_are_parts_of_characters(base):
    import tokenizers

    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    fallback = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    fallback.decoder = tokenizers.decoders.ByteFallback()
    fallback.save(str(base / "tokenizer.json"))
    tokenizer = Llama.from_pretrained(base).tokenizer
    pieces = tokenizer.decode_stream(tokenizer.encode("€€€€"), tokenizer.encode("😀é"))
    assert [piece for piece in pieces if piece] == ["😀", "é"]


def test_a_failed_export_leaves_the_old_folder_whole(base, monkeypatch):
    def full_disk(*arguments):
        raise OSError("no space")

    before, model = contents(base), Llama.from_pretrained(base, lg.bfloat16)
    monkeypatch.setattr(pretrained, "write_tensors", full_disk)
    with pytest.raises(OSError, match="no space"):
        model.save_pretrained(base)
    assert contents(base) == before


def test_saving_keeps_the_files_of_others_or_refuses(base, out):
    out.mkdir(parents=True)
    mine = dict.fromkeys(("merges.txt", "vocab.json", "tokenizer.model", "extra.safetensors"), b"mine")
    for name, data in mine.items():
        (out / name).write_bytes(data)
    Llama.from_pretrained(base).save_pretrained(out)
    assert contents(out).items() > mine.items()
    for name in (
        "added_tokens.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "adapter_config.json",
    ):
        (out / name).write_text("{}")
        before = contents(out)
        with pytest.raises(ArgumentError, match=f"holds {name}"):
            Llama.from_pretrained(base, lg.bfloat16).save_pretrained(out)
        assert contents(out) == before
        (out / name).unlink()


def test_saving_over_shards_removes_them(sharded):
    (sharded / "model-00002-of-00003.safetensors").touch()  # from a save before that one
    tiny().save_pretrained(sharded)
    assert sorted(contents(sharded)) == ["config.json", "generation_config.json", "model.safetensors"]
