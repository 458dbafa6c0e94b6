"""The tape, and the ways to read, drive and extend it."""

from lightgrad._core.actions import TapeAction
from lightgrad._core.gradients import Gradients
from lightgrad._core.graph import ComputationGraph, GradFn, current_graph
from lightgrad._core.ids import TensorId
from lightgrad._core.ops.products import MatMulBackward
from lightgrad._core.storage import Buffer
from lightgrad.autograd.anomaly import detect_anomaly
from lightgrad.autograd.function import Function
from lightgrad.autograd.passes import backward, grad

__all__ = [
    "Buffer",
    "ComputationGraph",
    "Function",
    "GradFn",
    "Gradients",
    "MatMulBackward",
    "TapeAction",
    "TensorId",
    "backward",
    "current_graph",
    "detect_anomaly",
    "grad",
]
