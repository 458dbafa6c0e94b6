"""Optimizers, which update parameters from their gradients."""

from lightgrad.optim import lr_scheduler, swa_utils
from lightgrad.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from lightgrad.optim._lbfgs import LBFGS
from lightgrad.optim._optimizer import Optimizer
from lightgrad.optim._rmsprop import ASGD, Adadelta, Adagrad, RMSprop, Rprop
from lightgrad.optim._sgd import SGD, Muon

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]
