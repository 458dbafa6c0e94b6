"""Quantised models: decoding, reading and perplexity beside llama.cpp, and the memory of LoRA over one."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.records import OURS, Answer, Case, Prepared, Row, Target, random_array
from benchmarks.rows.llama import LORA_RANK, PROMPT, training

# The weights of the layers, and those of the head.
MODELS = {"135M": (106.2e6, 28.3e6), "360M": (314.6e6, 47.2e6)}
BYTES = {"q8_0": 34 / 32, "q4_0": 18 / 32, "16 bits": 2}
FORMATS = ("q8_0", "q4_0")
FILES = Path("runs/gguf")
NEW_TOKENS, COMPARED_TOKENS, PROMPT_TOKENS = 32, 6, 256
WINDOWS, WINDOW = 3, 512  # of the text whose perplexity is taken

LLAMA_1B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}

Generate = Callable[[list[int], int], list[int]]  # so many likeliest tokens after a prompt
Logits = Callable[[list[int]], Any]


def hub_id(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}"


def perplexity(logits_of: Logits, ids: list[int]) -> float:
    losses = []
    for start in range(0, WINDOWS * WINDOW, WINDOW):
        logits = np.asarray(logits_of(ids[start : start + WINDOW]))
        logits = logits - logits.max(1, keepdims=True)
        chosen = logits[np.arange(WINDOW), ids[start + 1 : start + WINDOW + 1]]
        losses.append(np.mean(np.log(np.exp(logits).sum(1)) - chosen))
    return math.exp(np.mean(losses))


def prepared(size: str, form: str, decoding: bool, generate: Generate, logits_of: Logits) -> Prepared:
    from pydoc_data.topics import topics  # English that every Python has

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(hub_id(size), "tokenizer.json"))
    text = tokenizer.encode(" ".join(topics["objects"].split() + topics["execmodel"].split())).ids
    prompt = tokenizer.encode(PROMPT).ids
    answers = {"tokens": Answer(np.array(generate(prompt, COMPARED_TOKENS)), 0)}
    if decoding:
        return Prepared(lambda: generate(prompt[:1], NEW_TOKENS), answers)  # as llama-bench does
    if form in FORMATS:
        answers["perplexity"] = Answer(np.array(perplexity(logits_of, text)), 0.1)
    return Prepared(lambda: generate(text[:PROMPT_TOKENS], 1), answers)


def ours(size: str, form: str, decoding: bool) -> Prepared:
    import lightgrad
    from lightgrad.models import from_pretrained

    model = from_pretrained(hub_id(size), "auto", quantize=form if form in FORMATS else None)

    def generate(prompt: list[int], count: int) -> Any:
        return model.generate(lightgrad.tensor([prompt]), count, 0, eos_token_id=[])[0, -count:].tolist()

    return prepared(size, form, decoding, generate, lambda ids: model(lightgrad.tensor([ids]))[0])


def gguf_file(size: str, form: str) -> Path:
    """In float16, or as llama.cpp's own quantiser makes it from that. Files are kept for later runs."""
    import llama_cpp

    from lightgrad.models import export_gguf

    path = FILES / f"SmolLM2-{size}-{'f16' if form == '16 bits' else form}.gguf"
    FILES.mkdir(parents=True, exist_ok=True)
    if not path.exists() and form == "16 bits":
        export_gguf(hub_id(size), path, "f16")
    elif not path.exists():
        settings, unfinished = llama_cpp.llama_model_quantize_default_params(), path.with_suffix(".part")
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{form.upper()}")
        if llama_cpp.llama_model_quantize(bytes(gguf_file(size, "16 bits")), bytes(unfinished), settings):
            raise RuntimeError(f"llama.cpp could not make {path}")
        unfinished.rename(path)
    return path


def theirs(flash_attn: bool, size: str, form: str, decoding: bool) -> Prepared:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    from lightgrad import get_num_threads

    set_verbose(False)
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), get_num_threads())
    load = partial(
        llama_cpp.Llama, str(gguf_file(size, form)), flash_attn=flash_attn, verbose=False, **threads
    )
    engine = load()

    def generate(prompt: list[int], count: int) -> list[int]:
        """Without llama-cpp-python's samplers, which would slow it."""
        engine.reset()
        tokens: list[int] = []
        for _ in range(count):
            engine.eval(tokens[-1:] or prompt)
            logits = llama_cpp.llama_get_logits_ith(engine.ctx, -1)
            tokens.append(int(np.ctypeslib.as_array(logits, (engine.n_vocab(),)).argmax()))
        return tokens

    def logits_of(ids: list[int]) -> Any:
        scorer = load(logits_all=True)
        scorer.eval(ids)
        return scorer.scores

    return prepared(size, form, decoding, generate, logits_of)


def speed_cases(size: str, form: str) -> list[Case]:
    layers, head = MODELS[size]
    moved = layers * BYTES[form] + head * max(BYTES[form], BYTES["q8_0"])
    return [
        Case(f"{size}, {form}, decoding", (size, form, True), NEW_TOKENS, bytes=NEW_TOKENS * moved),
        Case(f"{size}, {form}, prompt of {PROMPT_TOKENS}", (size, form, False), PROMPT_TOKENS),
    ]


def write_random_model(folder: Path) -> None:
    """In bfloat16. The layers repeat one set of values, so that this takes less memory than what follows."""
    from ml_dtypes import bfloat16
    from safetensors.numpy import save_file

    from lightgrad.models import Llama, LlamaConfig

    config = LlamaConfig(**LLAMA_1B)
    shapes = Llama.trained_shapes(config)
    values = np.resize(
        (random_array(1_000_003) * 0.02).astype(bfloat16), max(map(math.prod, shapes.values()))
    )
    weights = {
        name: values[: math.prod(shape)].reshape(shape) if shape[1:] else np.ones(shape, bfloat16)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config.to_dict()))


def lora_step(seq: int) -> Callable[[], Any]:
    import lightgrad
    from lightgrad.models import from_pretrained

    with tempfile.TemporaryDirectory() as folder:
        write_random_model(Path(folder))
        model = from_pretrained(folder, quantize="q4_0").add_lora(LORA_RANK).train()
    return training(lightgrad, model, lambda ids: model.loss(ids, ids), 1, seq)


PEERS = {"llama.cpp": partial(theirs, False), "with flash attention": partial(theirs, True)}
ROWS = [
    Row(
        "llama-cpp",
        "SmolLM2, per token",
        [case for size in MODELS for form in BYTES for case in speed_cases(size, form)],
        {OURS: ours, **PEERS},
        [
            *(Target((*PEERS,), 1.2, cases=form) for form in FORMATS),
            *(Target((*PEERS,), 0.99, measure="perplexity", cases=f"{form}, prompt") for form in FORMATS),
            Target((*PEERS,), 1, cases="16 bits"),
        ],
        rounds=5,
    ),
    Row(
        "quantized-lora",
        "LoRA step over Llama-3.2-1B's shape in q4_0",
        [Case("512 tokens", (512,))],
        {OURS: lora_step},
        [],
        rounds=2,
        memory="peak",
        memory_limit=2.5e9,
    ),
]
