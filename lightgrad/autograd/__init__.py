"""The tape, and the ways to read, drive and extend it."""

import importlib
from typing import TYPE_CHECKING, Any

from lightgrad._core.ops.matmul import MatMulBackward
from lightgrad._core.tape.actions import TapeAction
from lightgrad._core.tape.gradients import Gradients
from lightgrad._core.tape.graph import ComputationGraph, GradFn, current_graph
from lightgrad._core.tensor.ids import TensorId
from lightgrad._core.tensor.storage import Buffer
from lightgrad.autograd.function import Function
from lightgrad.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from lightgrad.autograd.passes import backward, grad

if TYPE_CHECKING:
    from lightgrad.autograd import functional, graph
    from lightgrad.autograd.anomaly import detect_anomaly, set_detect_anomaly
    from lightgrad.autograd.checks import GradcheckError, gradcheck, gradgradcheck
    from lightgrad.autograd.drawing import to_dot
    from lightgrad.autograd.variable import Variable

__all__ = [
    "Buffer",
    "ComputationGraph",
    "Function",
    "GradFn",
    "GradcheckError",
    "Gradients",
    "MatMulBackward",
    "TapeAction",
    "TensorId",
    "Variable",
    "backward",
    "current_graph",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
    "to_dot",
]

_TOOL_MODULES = {
    "GradcheckError": "checks",
    "detect_anomaly": "anomaly",
    "gradcheck": "checks",
    "gradgradcheck": "checks",
    "set_detect_anomaly": "anomaly",
    "Variable": "variable",
    "to_dot": "drawing",
}


def __getattr__(name: str) -> Any:
    """Imports the debugging tools on first use, which keeps `import lightgrad` quick."""
    if name in ("functional", "graph"):
        return importlib.import_module(f"lightgrad.autograd.{name}")
    if name in _TOOL_MODULES:
        return getattr(importlib.import_module(f"lightgrad.autograd.{_TOOL_MODULES[name]}"), name)
    raise AttributeError(f"module 'lightgrad.autograd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
