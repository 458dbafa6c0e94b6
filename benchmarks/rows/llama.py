"""Training steps and decoding of Llama models, beside transformers and peft."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.records import OURS, Case, Row, Target, random_array

SMALL = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
PRETRAINED = "HuggingFaceTB/SmolLM2-135M"
PROMPT = "One, two, three, four, five, six,"
NEW_TOKENS = 32
LORA_RANK, LORA_ALPHA = 8, 16
COMPARED_TOKENS = 12  # bfloat16 runs part ways at the first near tie


def small_weights(torch: Any, model: Any) -> dict[str, Any]:
    """Seeded by name, so that both libraries start from the same values."""
    weights = {}
    for name, value in model.state_dict().items():
        seed = sum(name.replace("lm_head", "model.embed_tokens").encode())
        weights[name] = (
            torch.tensor(random_array(*value.shape, seed=seed) * 0.02) if value.ndim == 2 else value
        )
    return weights


def training(
    torch: Any, model: Any, loss_of: Callable[[Any], Any], batch: int, seq: int
) -> Callable[[], Any]:
    """Each sequence has seq + 1 tokens: both libraries compute and predict `seq` positions."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4, fused=True)
    tokens = np.random.default_rng(0).integers(model.config.vocab_size, size=(16, batch, seq + 1))
    batches = cycle(map(torch.tensor, tokens))

    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of(next(batches))
        loss.backward()
        optimizer.step()
        return loss

    return step


def our_step(pretrained: bool, batch: int, seq: int) -> Callable[[], Any]:
    import lightgrad
    from lightgrad.models import Llama, LlamaConfig

    if pretrained:
        model = Llama.from_pretrained(PRETRAINED, dtype=lightgrad.float32)
    else:
        model = Llama(LlamaConfig(**SMALL))
        model.load_state_dict(small_weights(lightgrad, model))
    return training(lightgrad, model, lambda ids: model.loss(ids, ids), batch, seq)


def their_step(compiled: bool, pretrained: bool, batch: int, seq: int) -> Callable[[], Any]:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, logging

    logging.disable_progress_bar()
    if pretrained:
        model = LlamaForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32, attn_implementation="sdpa")
    else:
        model = LlamaForCausalLM(LlamaConfig(**SMALL, attn_implementation="sdpa"))
        model.load_state_dict(small_weights(torch, model))

    def loss_of(ids: Any) -> Any:
        logits = model(ids[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    return training(torch, model.train(), torch.compile(loss_of) if compiled else loss_of, batch, seq)


def start_alike(torch: Any, model: Any) -> None:
    """Gives both libraries the same LoRA weights, with an update that shows in the first loss."""
    with torch.no_grad():
        for seed, weight in enumerate(p for p in model.parameters() if p.requires_grad):
            weight.copy_(torch.tensor(random_array(*weight.shape, seed=seed) * 0.02))


def our_lora_step(dtype: str, batch: int, seq: int) -> Callable[[], Any]:
    import lightgrad
    from lightgrad.models import from_pretrained

    model = from_pretrained(PRETRAINED, getattr(lightgrad, dtype)).train()
    model.compute_dtype = getattr(lightgrad, dtype)
    start_alike(lightgrad, model.add_lora(LORA_RANK, LORA_ALPHA))
    return training(lightgrad, model, lambda ids: model.loss(ids, ids), batch, seq)


def their_lora_step(dtype: str, batch: int, seq: int) -> Callable[[], Any]:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()
    base = LlamaForCausalLM.from_pretrained(
        PRETRAINED, dtype=getattr(torch, dtype), attn_implementation="sdpa"
    )
    model = get_peft_model(base, LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear"))
    start_alike(torch, model)

    def loss_of(ids: Any) -> Any:
        logits = model(ids[:, :-1], use_cache=False).logits.float()
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    return training(torch, model.train(), loss_of, batch, seq)


def prompt_ids() -> list[list[int]]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return [Tokenizer.from_file(hf_hub_download(PRETRAINED, "tokenizer.json")).encode(PROMPT).ids]


def our_decoding() -> Callable[[], Any]:
    import lightgrad
    from lightgrad.models import Llama

    model, ids = Llama.from_pretrained(PRETRAINED, dtype=lightgrad.bfloat16), lightgrad.tensor(prompt_ids())
    end = ids.shape[1] + COMPARED_TOKENS
    return lambda: model.generate(ids, max_new_tokens=NEW_TOKENS, eos_token_id=[])[0, :end]


def their_decoding() -> Callable[[], Any]:
    import torch
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    model, ids = (
        LlamaForCausalLM.from_pretrained(PRETRAINED, dtype=torch.bfloat16),
        torch.tensor(prompt_ids()),
    )
    end = ids.shape[1] + COMPARED_TOKENS
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    return lambda: model.generate(ids, **options)[0, :end]


def step_case(pretrained: bool, batch: int, seq: int, weights: float, layers: int, width: int) -> Case:
    # Three products per weight and token, and seven per pair of tokens that causal attention joins.
    flops = batch * seq * (6 * weights + 7 * layers * seq * width)
    return Case(f"batch {batch}x{seq}", (pretrained, batch, seq), flops=flops)


def small_case(batch: int, seq: int) -> Case:
    return step_case(False, batch, seq, weights=819_200, layers=4, width=128)


SMALL_STEP = Row(
    "small-llama",
    "Small Llama step",
    [small_case(8, 128)],
    {OURS: our_step, "PyTorch": partial(their_step, False), "torch.compile": partial(their_step, True)},
    [Target(("PyTorch",), 1.8), Target(("torch.compile",), 1.6)],
    checked_calls=3,
    rounds=31,
)
ROWS = [
    SMALL_STEP,
    Row(
        "fine-tune",
        "SmolLM2-135M step",
        [step_case(True, 2, 256, weights=134.5e6, layers=30, width=576)],
        {OURS: our_step, "PyTorch": partial(their_step, False)},
        [Target(("PyTorch",), 1.4), Target(("PyTorch",), 1 / 0.9, measure="memory")],
        checked_calls=2,
        tolerance=1e-3,
        rounds=9,
        memory="peak",
    ),
    Row(
        "lora",
        "SmolLM2-135M LoRA step",
        [Case(f"{dtype}, batch 2x256", (dtype, 2, 256)) for dtype in ("float32", "bfloat16")],
        {OURS: our_lora_step, "peft": their_lora_step},
        [Target(("peft",), 1.7)],
        checked_calls=2,
        tolerance=1e-3,
        rounds=5,
    ),
    Row(
        "decode",
        "SmolLM2-135M decoding",
        [Case("per token, bfloat16", items=NEW_TOKENS, bytes=NEW_TOKENS * 2 * 134.5e6)],
        {OURS: our_decoding, "PyTorch": their_decoding},
        [Target(("PyTorch",), 3.5)],
        tolerance=0,
        rounds=7,
    ),
]
