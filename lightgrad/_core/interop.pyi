from collections.abc import Sequence

from lightgrad._core.kernels.devices import device as Device
from lightgrad._core.kernels.dtypes import dtype as DType
from lightgrad.ops.arrays import Array
from lightgrad.tensor import Tensor

def numpy_view(tensor: Tensor) -> Array: ...
def shareable(ndarray: Array) -> Array: ...
def strided_alias(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor: ...
def from_numpy(ndarray: Array) -> Tensor: ...
def from_memory(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: DType,
    place: Device | str,
    owner: object,
    readonly: bool,
) -> Tensor: ...
def note_read(x: Tensor) -> int: ...
