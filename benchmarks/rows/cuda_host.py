"""The host's share of work on a GPU, beside PyTorch on CPU tensors so tiny that it too does little else.

lightgrad runs its real CUDA code at the real sizes, over benchmarks/idle_gpu.py, so there are no answers to
compare. That file says what is left out.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import idle_gpu
from benchmarks.records import OURS, Case, Prepared, Row, Target
from benchmarks.rows.llama import SMALL

BATCH, CONTEXT = 8, 128  # those of `lightgrad train`, whose model is SMALL
TINY = SMALL | {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8}
OPS = 100


def repeated(expression: Callable[[Any], Any], x: Any) -> Prepared:
    def run() -> None:
        for _ in range(OPS):
            expression(x)

    return Prepared(run, {})


def training(torch: Any, model: Any, loss_of: Callable[[Any], Any], ids: Any, device: str) -> Prepared:
    parameters = list(model.train().parameters())
    optimizer = torch.optim.AdamW(parameters, fused=True)

    def step() -> None:
        loss = loss_of(ids.to(device))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    step()
    return Prepared(step, {})


def ours(expression: Callable[[Any], Any] | None) -> Prepared:
    idle_gpu.install()
    import lightgrad
    from lightgrad.models import Llama, LlamaConfig

    if expression:
        return repeated(expression, lightgrad.ones(BATCH, CONTEXT, 128, device="cuda"))
    model, ids = Llama(LlamaConfig(**SMALL)).cuda(), lightgrad.zeros(BATCH, CONTEXT + 1).long()
    return training(lightgrad, model, lambda ids: model.loss(ids, ids), ids, "cuda")


def theirs(expression: Callable[[Any], Any] | None) -> Prepared:
    import torch

    torch.set_num_threads(1)  # more only cost time at these sizes
    if expression:
        return repeated(lambda x: x + x, torch.ones(16))
    from transformers import LlamaConfig, LlamaForCausalLM

    model, ids = LlamaForCausalLM(LlamaConfig(**TINY, attn_implementation="sdpa")), torch.arange(4)[None]
    return training(torch, model, lambda ids: model(ids, labels=ids, use_cache=False).loss, ids, "cpu")


def _count_launches() -> int:
    step = ours(None).run
    idle_gpu.launches = 0
    step()
    return idle_gpu.launches


def launches_in_a_step() -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_count_launches).result()


ROWS = [
    Row(
        "cuda-host",
        "CUDA's host time",
        [
            Case("elementwise x + x", (lambda x: x + x,), items=OPS),
            Case("elementwise x * 2.0", (lambda x: x * 2.0,), items=OPS),
            Case("elementwise x.exp()", (lambda x: x.exp(),), items=OPS),
            Case("step of the default Llama", (None,)),
        ],
        {OURS: ours, "PyTorch": theirs},
        [Target(("PyTorch",), 1 / 3, cases="elementwise"), Target(("PyTorch",), 2, cases="step")],
    )
]
