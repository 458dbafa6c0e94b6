# What ops return. It is defined above the core, which learns of it through set_result_class.
from lightgrad.tensor import Axes as Axes
from lightgrad.tensor import Tensor as Tensor

class TensorBase: ...

def set_result_class(cls: type[TensorBase]) -> None: ...
