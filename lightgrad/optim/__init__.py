"""Optimizers, which update parameters from their gradients."""

from lightgrad.optim import lr_scheduler
from lightgrad.optim._adam import Adam, AdamW
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._rmsprop import RMSprop
from lightgrad.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
