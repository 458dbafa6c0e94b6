from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad.tensor import Tensor

def softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor: ...
def log_softmax(
    input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None
) -> Tensor: ...
