"""Optimizers, which update parameters from their gradients."""

from lightgrad.optim._adam import Adam, AdamW
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
