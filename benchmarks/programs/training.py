"""What a program is, and its training step on either library."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.programs import PROGRAMS

BATCHES = 16  # on one batch the loss would vanish, and the gradients turn denormal


@dataclass(frozen=True)
class Program:
    model: Any
    loss: Callable[..., Any]  # of a batch's tensors
    batch: Callable[[np.random.Generator], tuple[Any, ...]]  # arrays; the floating ones become float32
    max_grad_norm: float | None = None
    draws: bool = False  # random numbers, which it does without after model.eval()
    other_flops: float = 0  # of a step's products, beyond those that `Training.flops` finds in the layers


def build(library: str, name: str, **sizes: Any) -> Program:
    """Runs the program's file, in which to import `torch` is to import `library`."""

    def importing(module: str, *context: Any) -> Any:
        package, dot, rest = module.partition(".")
        return __import__(library + dot + rest if package == "torch" else module, *context)

    file, function, arguments = PROGRAMS[name]
    path = Path(__file__).with_name(f"{file}.py")
    names: dict[str, Any] = {"__name__": file, "__builtins__": {**vars(builtins), "__import__": importing}}
    exec(compile(path.read_text("utf-8"), path, "exec"), names)
    import_module(library).manual_seed(0)
    return names[function](**{**arguments, **sizes})


class Training:
    """A program with its batches and optimizer. Both libraries start from lightgrad's initial weights."""

    def __init__(self, library: str, name: str, **sizes: Any) -> None:
        self.torch = torch = import_module(library)
        self.program = build(library, name, **sizes)
        self.model = self.program.model
        if library != "lightgrad":
            weights = build("lightgrad", name, **sizes).model.state_dict()
            self.model.load_state_dict({key: torch.tensor(value.numpy()) for key, value in weights.items()})
        rng = np.random.default_rng(0)
        self.batches = cycle([[*map(self._tensor, self.program.batch(rng))] for _ in range(BATCHES)])
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-3, fused=True)

    def _tensor(self, array: Any) -> Any:
        return self.torch.tensor(array.astype(np.float32) if array.dtype.kind == "f" else array)

    def step(self) -> Any:
        self.optimizer.zero_grad()
        loss = self.program.loss(*next(self.batches))
        loss.backward()
        if self.program.max_grad_norm is not None:
            self.torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.program.max_grad_norm)
        self.optimizer.step()
        return loss

    def gradient(self) -> Any:
        """The last step's, as one array."""
        return np.concatenate([p.grad.numpy().ravel() for p in self.model.parameters() if p.grad is not None])

    def flops(self) -> float:
        """Takes a step, and counts the arithmetic of its products, forward and backward."""
        nn, counts = self.torch.nn, [self.program.other_flops]

        def count(layer: Any, inputs: Any, output: Any) -> None:
            if isinstance(layer, nn.LSTM | nn.GRU):
                weights = sum(p.numel() for p in layer.parameters() if p.ndim == 2)
                products = math.prod(inputs[0].shape[:2]) * weights
            else:
                products = output.numel() * math.prod(layer.weight.shape[1:])
            counts.append(2 * products * (3 if inputs[0].requires_grad else 2))

        kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.LSTM | nn.GRU
        hooks = [
            each.register_forward_hook(count) for each in self.model.modules() if isinstance(each, kinds)
        ]
        self.step()
        for hook in hooks:
            hook.remove()
        return sum(counts)
