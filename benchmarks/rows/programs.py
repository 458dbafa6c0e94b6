"""A training step of each of the ordinary programs."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.programs import PROGRAMS
from benchmarks.programs.training import Training
from benchmarks.records import OURS, Answer, Case, Prepared, Row, Target


def prepared(library: str, name: str) -> Prepared:
    """The libraries draw different numbers: with its draws, a program agrees only as two seeds would."""
    training = Training(library, name)
    training.model.train(not training.program.draws)
    losses = [training.step().item()]
    gradient = training.gradient()
    losses += [training.step().item() for _ in range(2)]
    # Rounding moves a few inputs of ReLU across zero, and each changes the gradient by a step. A deep stack
    # of BatchNorm magnifies that: PyTorch's own gradient of the ResNet is a hundredth off its float64 one.
    slack = 5 if any(isinstance(m, training.torch.nn.BatchNorm2d) for m in training.model.modules()) else 1
    answers = {"gradient": Answer(gradient, slack * 1e-2), "losses": Answer(np.array(losses), slack * 1e-3)}
    training.model.train()
    if training.program.draws:
        answers["loss with draws"] = Answer(np.array(training.step().item()), 0.02)
        answers["gradient's norm with draws"] = Answer(np.linalg.norm(training.gradient()), 0.15)
    return Prepared(training.step, answers, training.flops())


ROWS = [
    Row(
        "programs",
        "Ordinary programs",
        [Case(name, (name,)) for name in PROGRAMS],
        {OURS: partial(prepared, "lightgrad"), "PyTorch": partial(prepared, "torch")},
        [Target(("PyTorch",), 2.5, "mean"), Target(("PyTorch",), 1.3)],
        rounds=11,
    )
]
