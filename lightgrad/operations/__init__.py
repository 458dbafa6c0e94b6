"""Operations that are built once for a shape, and write into the caller's tensors."""

from lightgrad.operations._base import BuildContext, Operation, OperationType, TrainingMode
from lightgrad.operations._linear import LinearOp
from lightgrad.operations._paired import PairedOperation
from lightgrad.operations._rope import RopeOp

__all__ = [
    "BuildContext",
    "LinearOp",
    "Operation",
    "OperationType",
    "PairedOperation",
    "RopeOp",
    "TrainingMode",
]
