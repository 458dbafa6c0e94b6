"""Layers, losses and the Module class that holds their parameters."""

from lightgrad.nn import functional, utils
from lightgrad.nn._activations import GELU, LogSoftmax, ReLU, Sigmoid, SiLU, Softmax, Tanh
from lightgrad.nn._containers import ModuleList, Sequential
from lightgrad.nn._layers import Embedding, Identity, Linear, RMSNorm
from lightgrad.nn._losses import CrossEntropyLoss, MSELoss
from lightgrad.nn._module import Module
from lightgrad.nn._parameter import Parameter

__all__ = [
    "GELU",
    "CrossEntropyLoss",
    "Embedding",
    "Identity",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "Module",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "utils",
]
