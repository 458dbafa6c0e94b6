"""Training a Llama on one long run of tokens, in one process or several, in steps that can be resumed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lightgrad import distributed
from lightgrad._core.factories import zeros
from lightgrad._core.kernels import dtypes
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import LightgradError
from lightgrad.interop.data import tensor
from lightgrad.models import Llama
from lightgrad.nn.utils import clip_grad_norm_
from lightgrad.ops.random import Generator, manual_seed, numpy_generator
from lightgrad.ops.shapes import stack
from lightgrad.optim import AdamW
from lightgrad.tensor import Array, Tensor

# Of the activations. Not float16, whose small gradients vanish unless the loss is scaled.
DTYPES = {"float32": dtypes.float32, "bfloat16": dtypes.bfloat16}
LARGEST_COUNT = 2**31 - 1
LARGEST_SEED = 2**63 - 1


class DivergenceError(LightgradError):
    """A loss or a gradient is not finite."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides a run's result, given its model and its tokens. Checkpoints store these fields."""

    steps: int
    seed: int
    batch_size: int  # windows in a step, over all ranks
    context: int  # each of a window's `context` tokens predicts the one after it
    held_out: int  # tokens at the end of the text
    lr: float
    warm_up: int  # steps
    lora: int = 0  # the rank; 0 trains every weight
    lora_alpha: float = 0.0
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
    """AdamW on random windows of the tokens.

    Every rank draws the whole batch and takes its share, `micro_batch_size` windows at a time. So neither the
    number of ranks nor that size changes anything but rounding.
    """

    def __init__(
        self, model: Llama, tokens: Array, recipe: Recipe, micro_batch_size: int | None = None
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.training_tokens, self.held_out_tokens = np.split(tokens, [len(tokens) - recipe.held_out])
        self.micro_batch_size = micro_batch_size or recipe.batch_size
        model.compute_dtype = DTYPES[recipe.dtype]
        if recipe.lora:
            model.add_lora(recipe.lora, recipe.lora_alpha)
        self.trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.optimizer = AdamW(
            list(self.trained.values()),
            recipe.lr,
            (recipe.beta1, recipe.beta2),
            recipe.eps,
            recipe.weight_decay,
        )
        self.batches = Generator().manual_seed(recipe.seed)
        self.history: list[Step] = []

    def step(self) -> Step:
        """One update. If the loss or a gradient is not finite, it raises and leaves the weights alone."""
        recipe, number = self.recipe, len(self.history) + 1
        places = len(self.training_tokens) - recipe.context
        # NumPy's draws, and not randint's, are part of the checkpoint's format.
        starts = numpy_generator(self.batches).integers(places, size=recipe.batch_size)
        if self.model.config.attention_dropout:
            # Ranks need different masks, and a checkpoint holds the generator of only one.
            entropy = np.random.SeedSequence([recipe.seed, number, distributed.get_rank()])
            manual_seed(int(entropy.generate_state(1)[0]))
        self.model.train()
        total = zeros((), device=self.model.device)
        for part in self._loss_parts(self.training_tokens, starts):
            part.backward()
            total += part.detach()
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
        """The mean loss over consecutive windows of the held-out tokens."""
        self.model.eval()
        context = self.recipe.context
        starts = np.arange(0, len(self.held_out_tokens) - context, context)
        total = zeros((), dtype=dtypes.float64, device=self.model.device)
        with no_grad():
            for part in self._loss_parts(self.held_out_tokens, starts):
                total += part
        distributed.all_reduce(total)
        return _check_finite("the held-out loss", total.item())

    def _loss_parts(self, tokens: Array, starts: Array) -> Iterator[Tensor]:
        """This rank's terms of the mean loss over the windows that begin at `starts`."""
        context = self.recipe.context
        share = np.array_split(starts, distributed.get_world_size())[distributed.get_rank()]
        windows = tokens[share[:, None] + np.arange(context + 1)].astype(np.int64)
        ids = tensor(windows, device=self.model.device)
        for first in range(0, len(share), self.micro_batch_size):
            part = ids[first : first + self.micro_batch_size]
            yield self.model.loss(part, part, num_items_in_batch=len(starts) * context)


def _check_finite(what: str, value: float) -> float:
    if not math.isfinite(value):
        raise DivergenceError(f"training diverged: {what} is {value}")
    return value
