"""Training a language model on examples, in one process or several, in steps that can be resumed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lightgrad import distributed
from lightgrad._core.factories import zeros
from lightgrad._core.kernels import dtypes
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import LightgradError
from lightgrad.interop.data import tensor
from lightgrad.models import CausalLM
from lightgrad.models._quantized import BITS
from lightgrad.nn._compiled import compile
from lightgrad.nn.utils import clip_grad_norm_
from lightgrad.ops.random import manual_seed
from lightgrad.ops.shapes import stack
from lightgrad.optim import AdamW
from lightgrad.tensor import Tensor
from lightgrad.training.examples import Examples

# Of the activations. Not float16, whose small gradients vanish unless the loss is scaled.
DTYPES = {"float32": dtypes.float32, "bfloat16": dtypes.bfloat16}
QUANTIZED_FORMATS = tuple(BITS)
LARGEST_COUNT = 2**31 - 1
LARGEST_SEED = 2**63 - 1
_MOST_COMPILED_WORK = 1 << 30  # weights times tokens; beyond it, Python is under 3% of the time


class DivergenceError(LightgradError):
    """A loss or a gradient is not finite."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides a run's result, given its model and its tokens. Checkpoints store these fields."""

    steps: int
    seed: int
    batch_size: int  # the most examples in a step, over all ranks
    context: int  # each of a window's `context` tokens predicts the one after it
    lr: float
    warm_up: int  # steps
    epochs: int = 0  # the passes that `steps` was counted from, if it was
    held_out: float = 0.0  # a share of the examples
    held_out_tail: int = (
        0  # tokens at the end of the text, which a run from an older checkpoint has never seen
    )
    skip_long: bool = False
    day: int = 0  # the ordinal of the date, for a chat template that asks for it
    lora: int = 0  # the rank; 0 trains every weight
    lora_alpha: float = 0.0
    adapter: bool = False  # whether the model came with its LoRA
    quantize: str = ""  # the format of the frozen weights
    dtype: str = "float32"  # of the activations
    round_frozen: bool = False  # whether LoRA's base is rounded to bfloat16
    tokenizer_settings: bool = True  # whether the files beside tokenizer.json count
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0

    def lr_at(self, step: int) -> float:
        """The learning rate of a step from 1 to `steps`: a ramp up to `lr`, then half a cosine."""
        if step <= self.warm_up:
            return self.lr * (step / self.warm_up)
        angle = math.pi * (step - self.warm_up) / (self.steps - self.warm_up + 1)
        return self.lr * (1 + math.cos(angle)) / 2


class Step(NamedTuple):
    """What a step leaves in the log."""

    step: int
    loss: float
    lr: float
    grad_norm: float


class Trainer:
    """AdamW on shuffled passes over the examples.

    A step's batch follows from its number. Each rank takes its share, `micro_batch_size` examples at a time,
    and every label counts alike. So neither the number of ranks nor that size changes anything but rounding.
    """

    def __init__(
        self,
        model: CausalLM,
        examples: Examples,
        held_out: Examples,
        recipe: Recipe,
        micro_batch_size: int | None = None,
    ) -> None:
        self.model, self.examples, self.held_out, self.recipe = model, examples, held_out, recipe
        self.micro_batch_size = micro_batch_size or recipe.batch_size
        model.compute_dtype = DTYPES[recipe.dtype]
        if recipe.lora and not recipe.adapter:
            model.add_lora(recipe.lora, recipe.lora_alpha)
        self.trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.optimizer = AdamW(
            list(self.trained.values()),
            recipe.lr,
            (recipe.beta1, recipe.beta2),
            recipe.eps,
            recipe.weight_decay,
        )
        self.replayed_backward = compile(_backward)
        self._most_compiled_tokens = _MOST_COMPILED_WORK // sum(p.numel() for p in model.parameters())
        self.history: list[Step] = []
        self.tokens_read = 0  # in this process's steps, over all ranks

    def step(self) -> Step:
        """One update. If the loss or a gradient is not finite, it raises and leaves the weights alone."""
        recipe, number = self.recipe, len(self.history) + 1
        batch = self.examples.batch(number - 1, recipe.batch_size, recipe.seed)
        self.tokens_read += batch.token_count()
        # So each rank has dropout masks of its own, and a checkpoint needs no generator.
        entropy = np.random.SeedSequence([recipe.seed, number, distributed.get_rank()])
        manual_seed(int(entropy.generate_state(1)[0]))
        self.model.train()
        total = zeros((), device=self.model.device)
        count = batch.label_count()
        for ids, labels, positions in _parts(batch, self.micro_batch_size, self.model):
            # Packed records have a new shape in every step, which no plan would fit.
            is_compiled = positions is None and ids.is_cpu and ids.numel() <= self._most_compiled_tokens
            backward = self.replayed_backward if is_compiled else _backward
            total += backward(self.model, ids, labels, positions, count)
        distributed.all_reduce(total)
        distributed.all_reduce_gradients(self.trained.values(), average=False)
        norm = clip_grad_norm_(self.trained.values(), recipe.max_grad_norm)

        loss, grad_norm = stack([total, norm]).tolist()  # the step's one wait for a GPU
        _check_finite(f"the loss at step {number}", loss)
        _check_finite(f"the gradient's norm at step {number}", grad_norm)
        lr = self.optimizer.param_groups[0]["lr"] = recipe.lr_at(number)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.history.append(Step(number, loss, lr, grad_norm))
        return self.history[-1]

    def evaluate(self) -> float:
        return _check_finite("the held-out loss", mean_loss(self.model, self.held_out, self.micro_batch_size))


def mean_loss(
    model: CausalLM,
    examples: Examples,
    batch_size: int,
    progress: Callable[[int], object] = lambda count: None,
) -> float:
    """Over all labels, in evaluation mode. Every rank must ask, and hears of its own tokens' `progress`."""
    total = zeros((), dtype=dtypes.float64, device=model.device)
    count = examples.label_count()
    model.eval()
    with no_grad():
        for ids, labels, positions in _parts(examples, batch_size, model):
            total += model.loss(ids, labels, position_ids=positions, num_items_in_batch=count)
            progress(ids.numel())
    distributed.all_reduce(total)
    return float(total.item())


def _parts(examples: Examples, size: int, model: CausalLM) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """This rank's ids, labels and perhaps positions, for `size` examples at a time."""
    share = examples[distributed.get_rank() :: distributed.get_world_size()]
    for first in range(0, len(share), size):
        for arrays in share[first : first + size].inputs():
            ids, labels, *positions = (tensor(array, device=model.device) for array in arrays)
            yield ids, labels, next(iter(positions), None)


def _backward(model: CausalLM, ids: Tensor, labels: Tensor, positions: Tensor | None, count: int) -> Tensor:
    """Adds the gradients of one part's term of the mean loss over `count` labels, and returns that term."""
    loss = model.loss(ids, labels, position_ids=positions, num_items_in_batch=count)
    loss.backward()
    return loss.detach()


def _check_finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise DivergenceError(f"training diverged: {what} is {value}")
    return value
