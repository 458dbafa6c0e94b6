from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad.tensor import Axes, Tensor

def euclidean_norm(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor: ...
def sum(
    input: Tensor,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    axis: Axes = None,
    keepdims: bool = False,
) -> Tensor: ...
def mean(
    input: Tensor,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    axis: Axes = None,
    keepdims: bool = False,
) -> Tensor: ...
def amax(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, keepdims: bool = False
) -> Tensor: ...
def amin(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, keepdims: bool = False
) -> Tensor: ...
