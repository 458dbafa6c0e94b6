"""Times lightgrad on a GPU beside PyTorch, eager and compiled: kernels at the sizes of Llama 8B, and models.

Times are the clock's, from the first call to the end of the GPU's work, so they include the host's. Each
ratio is the median of paired rounds, after a check that the answers agree. The targets are 85% of the
bandwidth of a copy for the fused kernels, and for all cases to be no slower than either peer.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

import lightgrad
from benchmarks.rows.llama import SMALL
from lightgrad.models import Llama, LlamaConfig

OURS, EAGER, COMPILED = "lightgrad", "eager", "compiled"
ROUNDS, ROUND_SECONDS = 7, 0.02
COMPILE_SECONDS = 100  # with less time left than this, torch.compile is left out
BANDWIDTH_TARGET = 0.85
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-5}  # of the largest element
ROPE_BASE = 500000.0
SMOLLM2 = SMALL | {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}

Call = Callable[[], Any]


@dataclass(frozen=True)
class Sizes:
    batch: int = 4
    seq: int = 4096
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    mlp: int = 14336
    vocabulary: int = 128256


class Case(NamedTuple):
    name: str
    nbytes: int  # that must be read and written, or 0 if memory is not the limit
    calls: dict[str, Call]  # each gives a list of tensors
    items: int = 1  # times are per item


@dataclass(frozen=True)
class Cases:
    """All cases in one dtype. lightgrad gets copies of the inputs that PyTorch makes on `device`."""

    sizes: Sizes
    dtype: torch.dtype
    peers: Callable[[], list[str]]
    device: str = "cuda"

    @property
    def fused(self) -> list[Callable[[], Iterator[Case]]]:
        return [self.rope, self.rms_norm, self.swiglu, self.cross_entropy, self.adamw]

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def both_directions(
        self, name: str, ours: Any, theirs: Any, inputs: list[torch.Tensor], nbytes: tuple[int, int]
    ) -> Iterator[Case]:
        """`ours` and `theirs` take the inputs and give a tuple of tensors."""
        cotangents = [self.normal(*output.shape) for output in theirs(*inputs)]
        forward, backward = {}, {}
        for contender in (OURS, *self.peers()):
            function = {OURS: ours, EAGER: theirs}.get(contender) or torch.compile(theirs, dynamic=False)
            forward[contender], backward[contender] = passes(contender, function, inputs, cotangents)
        yield Case(f"{name} forward", nbytes[0], forward)
        yield Case(f"{name} backward", nbytes[1], backward)

    def rope(self) -> Iterator[Case]:
        s = self.sizes
        q, k = (self.normal(s.batch, s.seq, heads, s.head_dim) for heads in (s.heads, s.kv_heads))
        frequencies = ROPE_BASE ** -(torch.arange(0, s.head_dim, 2).double() / s.head_dim)
        angles = torch.outer(torch.arange(s.seq).double(), frequencies).repeat(1, 2)[:, None]
        cos, sin = (values.to(self.device, self.dtype) for values in (angles.cos(), angles.sin()))

        def rotated(x: torch.Tensor) -> torch.Tensor:
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        moved = 2 * (q.nbytes + k.nbytes)
        yield from self.both_directions(
            "RoPE",
            lambda q, k: lightgrad.rope(q, k, base=ROPE_BASE),
            lambda q, k: (rotated(q), rotated(k)),
            [q, k],
            (moved, moved),
        )

    def rms_norm(self) -> Iterator[Case]:
        hidden = self.sizes.heads * self.sizes.head_dim
        x = self.normal(self.sizes.batch * self.sizes.seq, hidden)
        yield from self.both_directions(
            "RMSNorm",
            lambda x, weight: (lightgrad.nn.functional.rms_norm(x, (hidden,), weight, 1e-5),),
            lambda x, weight: (torch.nn.functional.rms_norm(x, (hidden,), weight, 1e-5),),
            [x, self.normal(hidden)],
            (2 * x.nbytes, 3 * x.nbytes),
        )

    def swiglu(self) -> Iterator[Case]:
        gate, up = (self.normal(self.sizes.seq, self.sizes.mlp) for _ in range(2))
        yield from self.both_directions(
            "SwiGLU",
            lambda gate, up: (lightgrad.nn.functional.swiglu(gate, up),),
            lambda gate, up: (torch.nn.functional.silu(gate) * up,),
            [gate, up],
            (3 * gate.nbytes, 5 * gate.nbytes),
        )

    def cross_entropy(self) -> Iterator[Case]:
        logits = self.normal(self.sizes.seq, self.sizes.vocabulary)
        target = torch.randint(self.sizes.vocabulary, (self.sizes.seq,), device=self.device)
        yield from self.both_directions(
            "cross-entropy",
            lambda logits, target: (lightgrad.nn.functional.cross_entropy(logits, target),),
            lambda logits, target: (torch.nn.functional.cross_entropy(logits, target),),
            [logits, target],
            (logits.nbytes, 2 * logits.nbytes),
        )

    def attention(self) -> Iterator[Case]:
        s = self.sizes
        inputs = [self.normal(1, s.seq, heads, s.head_dim) for heads in (s.heads, s.kv_heads, s.kv_heads)]

        def attend(library: Any, *inputs: Any) -> tuple[Any]:
            function = library.nn.functional.scaled_dot_product_attention
            return (function(*(x.transpose(1, 2) for x in inputs), is_causal=True, enable_gqa=True),)

        ours, theirs = lambda *x: attend(lightgrad, *x), lambda *x: attend(torch, *x)
        yield from self.both_directions("attention", ours, theirs, inputs, (0, 0))

    def models(self, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Each contender's model, with the same random weights."""
        import transformers

        config = transformers.LlamaConfig(**settings, attn_implementation="sdpa")
        ours = Llama(LlamaConfig(**settings)).to(
            "cuda", getattr(lightgrad, str(self.dtype).partition(".")[2])
        )
        weights = {name: torch.from_dlpack(x.cpu()) for name, x in ours.state_dict().items()}
        yield OURS, ours
        for peer in self.peers():
            model = transformers.LlamaForCausalLM(config)
            model.load_state_dict(weights)
            yield peer, model.to(self.device, self.dtype)

    def step(self, name: str, settings: dict[str, Any], batch: int, seq: int) -> Iterator[Case]:
        ids = torch.randint(settings["vocab_size"], (batch, seq + 1), device=self.device)
        calls = {who: training_step(who, model, copy_for(who, ids)) for who, model in self.models(settings)}
        yield Case(f"step, {name} {batch}x{seq}", 0, calls)

    def decoding(self, name: str, settings: dict[str, Any], batch: int, tokens: int) -> Iterator[Case]:
        # The first three tokens are special, and at either end of a prompt would pass for padding.
        ids = torch.randint(3, settings["vocab_size"], (batch, 16), device=self.device)
        calls = {who: decode(who, model, copy_for(who, ids), tokens) for who, model in self.models(settings)}
        yield Case(f"token, {name} batch {batch}", 0, calls, tokens)

    def adamw(self) -> Iterator[Case]:
        """The parameters of one decoder layer."""
        s = self.sizes
        hidden, kv = s.heads * s.head_dim, s.kv_heads * s.head_dim
        shapes = [(hidden, hidden), (kv, hidden), (hidden,)] * 2 + [(s.mlp, hidden)] * 3
        pairs = [(self.normal(*shape), self.normal(*shape)) for shape in shapes]
        calls = {contender: adamw_step(contender, pairs) for contender in (OURS, *self.peers())}
        yield Case("AdamW", 7 * sum(values.nbytes for values, _ in pairs), calls)


def copy_for(contender: str, x: torch.Tensor) -> Any:
    return lightgrad.from_dlpack(x).to("cuda").clone() if contender == OURS else x.clone()


def passes(
    contender: str, function: Any, inputs: list[torch.Tensor], cotangents: list[torch.Tensor]
) -> tuple[Call, Call]:
    operands, seeds = ([copy_for(contender, x) for x in tensors] for tensors in (inputs, cotangents))
    leaves = [x.requires_grad_() for x in operands if x.is_floating_point()]
    outputs = function(*operands)
    grad: Any = lightgrad.autograd.grad if contender == OURS else torch.autograd.grad
    return lambda: function(*operands), lambda: grad(outputs, leaves, seeds, retain_graph=True)


def adamw_step(contender: str, pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Call:
    parameters = [copy_for(contender, values).requires_grad_() for values, _ in pairs]
    for parameter, (_, gradient) in zip(parameters, pairs, strict=True):
        parameter.grad = copy_for(contender, gradient)
    lr = 0.5  # large, so that a wrong step shows even in bfloat16
    if contender == OURS:
        step: Any = lightgrad.optim.AdamW(parameters, lr=lr).step
    elif contender == EAGER:
        step = torch.optim.AdamW(parameters, lr=lr, fused=True).step
    else:
        step = torch.compile(torch.optim.AdamW(parameters, lr=lr, foreach=True).step)

    def call() -> list[Any]:
        step()
        return parameters

    return call


def training_step(contender: str, model: Any, ids: Any) -> Call:
    library: Any = lightgrad if contender == OURS else torch
    parameters = list(model.train().parameters())
    optimizer = library.optim.AdamW(parameters, lr=1e-4, fused=True)

    def their_loss() -> Any:
        logits = model(ids[:, :-1], use_cache=False).logits.float()
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    loss_of = {OURS: lambda: model.loss(ids, ids), EAGER: their_loss}.get(contender) or torch.compile(
        their_loss
    )

    def step() -> list[Any]:
        loss = loss_of()
        loss.backward()
        norm = library.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # as a loop that logs does
        return [loss.to(norm.dtype), norm]

    return step


def decode(contender: str, model: Any, ids: Any, tokens: int) -> Call:
    options: dict[str, Any] = {"temperature": 0, "eos_token_id": []}
    if contender != OURS:
        options = {"do_sample": False, "min_new_tokens": tokens, "pad_token_id": 0}
    if contender == COMPILED:
        options["cache_implementation"] = "static"  # with which transformers compiles the step
    model.eval()
    return lambda: [model.generate(ids, max_new_tokens=tokens, **options)]


def check_agreement(case: Case) -> None:
    """Of tokens only the number is compared: with random weights, the runs part ways at a near tie."""
    answers = {contender: call() for contender, call in case.calls.items()}
    ours = answers.pop(OURS)
    for peer, tensors in answers.items():
        for actual, expected in zip(ours, tensors, strict=True):
            shared = torch.from_dlpack(actual.detach().to(expected.device.type))
            if shared.shape != expected.shape:
                raise AssertionError(f"{case.name}: {OURS} gives {shared.shape}, {peer} {expected.shape}")
            if not expected.is_floating_point():
                continue
            error = (shared - expected).abs().max().item()
            if not error <= TOLERANCES[expected.dtype] * expected.abs().max().item():
                raise AssertionError(f"{case.name}: {OURS} and {peer} differ by {error}")


def clock_seconds(call: Call, calls: int) -> float:
    """Both libraries use the default stream."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def copy_bandwidth() -> float:
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    rounds = [clock_seconds(lambda: target.copy_(source), 20) for _ in range(ROUNDS)]
    return 2 * source.nbytes / statistics.median(rounds)


def table_line(*cells: str) -> str:
    return "| {:32} | {:>8} | {:>7} | {:>7} | {:>8} | {:6} |".format(*cells)


def measured(case: Case, bandwidth: float, seconds_of: Callable[[Call, int], float] = clock_seconds) -> str:
    """One line of the report."""
    check_agreement(case)
    counts = {name: math.ceil(ROUND_SECONDS / seconds_of(call, 1)) for name, call in case.calls.items()}
    rounds = [{name: seconds_of(case.calls[name], counts[name]) for name in counts} for _ in range(ROUNDS)]
    ours = statistics.median(seconds[OURS] for seconds in rounds)
    share = case.nbytes / ours / bandwidth
    ratios = {peer: statistics.median(seconds[peer] / seconds[OURS] for seconds in rounds) for peer in counts}
    if 0 < share < BANDWIDTH_TARGET or min(ratios.values()) < 1:
        verdict = "missed"
    else:
        verdict = "met" if COMPILED in ratios else "open"
    columns = [f"{ratios[peer]:.2f}x" if peer in ratios else "-" for peer in (EAGER, COMPILED)]
    microseconds = f"{ours * 1e6 / case.items:.0f}"
    return table_line(case.name, microseconds, f"{share:.0%}" if share else "-", *columns, verdict)


def main() -> bool:
    parser = argparse.ArgumentParser("python -m benchmarks.cuda", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=3600, help="torch.compile is left out to end by then"
    )
    deadline = time.monotonic() + parser.parse_args().seconds
    if not (lightgrad.cuda.is_available() and torch.cuda.is_available()):
        parser.error("this needs a GPU that both CuPy and PyTorch can use")
    from torch._functorch import config

    config.donated_buffer = False  # or a compiled graph cannot be differentiated twice

    def peers() -> list[str]:
        return [EAGER, COMPILED] if time.monotonic() < deadline - COMPILE_SECONDS else [EAGER]

    bandwidth, failed = copy_bandwidth(), False
    print(f"| {torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e12:.2f} TB/s")
    narrow, wide = (Cases(Sizes(), dtype, peers) for dtype in (torch.bfloat16, torch.float32))
    # What is slowest to compile comes last, so that the most cases have both peers.
    for title, families in {
        "bfloat16": [*narrow.fused, narrow.attention],
        "float32": [*wide.fused, partial(wide.step, "default Llama", SMALL, 8, 128)],
        "bfloat16 models": [
            partial(narrow.decoding, "135M", SMOLLM2, 1, 32),
            partial(narrow.step, "135M", SMOLLM2, 8, 1024),
            partial(narrow.decoding, "135M", SMOLLM2, 16, 32),
        ],
    }.items():
        print(table_line(title, "us", "of copy", EAGER, COMPILED, "target"))
        for family in families:
            try:
                for case in family():
                    print(measured(case, bandwidth), flush=True)
            except Exception as error:  # the other cases are still worth the GPU's time
                traceback.print_exc()
                print(f"FAILED {traceback.format_exception_only(error)[0]}", end="")
                failed = True
            torch.compiler.reset()
            torch.cuda.empty_cache()
            lightgrad.cuda.empty_cache()
    return failed


if __name__ == "__main__":
    sys.exit(main())
