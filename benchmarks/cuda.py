"""Times the fused CUDA kernels beside PyTorch, eager and compiled, at the sizes of Llama 8B.

Times are the GPU's, between CUDA events. Each ratio is the median of paired rounds, after a check that the
answers agree. The targets are 85% of the bandwidth of a copy, and no slower than torch.compile.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

import lightgrad

OURS, EAGER, COMPILED = "lightgrad", "eager", "compiled"
ROUNDS, CALLS = 7, 10
BANDWIDTH_TARGET = 0.85
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-5}  # of the largest element
ROPE_BASE = 500000.0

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
    nbytes: int  # that must be read and written
    calls: dict[str, Call]  # each gives a list of tensors


@dataclass(frozen=True)
class Cases:
    """All cases in one dtype. lightgrad gets copies of the inputs that PyTorch makes on `device`."""

    sizes: Sizes
    dtype: torch.dtype
    peers: Callable[[], list[str]]
    device: str = "cuda"

    def __iter__(self) -> Iterator[Case]:
        for family in (self.rope, self.rms_norm, self.swiglu, self.cross_entropy, self.adamw):
            yield from family()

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


def check_agreement(case: Case) -> None:
    answers = {contender: call() for contender, call in case.calls.items()}
    ours = answers.pop(OURS)
    for peer, tensors in answers.items():
        for actual, expected in zip(ours, tensors, strict=True):
            shared = torch.from_dlpack(actual.detach().to(expected.device.type))
            error = (shared - expected).abs().max().item()
            if not error <= TOLERANCES[expected.dtype] * expected.abs().max().item():
                raise AssertionError(f"{case.name}: {OURS} and {peer} differ by {error}")


def gpu_seconds(call: Call) -> float:
    """Both libraries use the default stream. It is kept busy at first, so that the host gets ahead of it."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10_000_000)  # cycles
    start.record()
    for _ in range(CALLS):
        call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3 / CALLS


def copy_bandwidth() -> float:
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return (
        2
        * source.nbytes
        / statistics.median(gpu_seconds(lambda: target.copy_(source)) for _ in range(ROUNDS))
    )


def measured(case: Case, bandwidth: float, seconds_of: Callable[[Call], float] = gpu_seconds) -> str:
    """One line of the report."""
    check_agreement(case)
    rounds = [{name: seconds_of(call) for name, call in case.calls.items()} for _ in range(ROUNDS)]
    ours = statistics.median(seconds[OURS] for seconds in rounds)
    share = case.nbytes / ours / bandwidth
    ratios = {
        peer: statistics.median(seconds[peer] / seconds[OURS] for seconds in rounds) for peer in case.calls
    }
    columns = "".join(
        f"{ratios[peer]:9.2f}x" if peer in ratios else f"{'-':>10}" for peer in (EAGER, COMPILED)
    )
    if share < BANDWIDTH_TARGET or ratios.get(COMPILED, 1) < 1:
        verdict = "missed"
    else:
        verdict = "met" if COMPILED in ratios else "open"
    return f"{case.name:24}{ours * 1e6:10.0f}{share:9.0%}{columns}  {verdict}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cuda", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=3600, help="after this long, leave torch.compile out"
    )
    deadline = time.monotonic() + parser.parse_args().seconds
    if not (lightgrad.cuda.is_available() and torch.cuda.is_available()):
        parser.error("this needs a GPU that both CuPy and PyTorch can use")
    from torch._functorch import config

    config.donated_buffer = False  # or a compiled graph cannot be differentiated twice

    def peers() -> list[str]:
        return [EAGER, COMPILED] if time.monotonic() < deadline else [EAGER]

    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"a copy moves {bandwidth / 1e12:.2f} TB/s")
    for dtype in (torch.bfloat16, torch.float32):
        print(f"\n{dtype!s:24}{'us':>10}{'of copy':>9}{EAGER:>10}{COMPILED:>10}  target")
        for case in Cases(Sizes(), dtype, peers):
            print(measured(case, bandwidth), flush=True)


if __name__ == "__main__":
    main()
