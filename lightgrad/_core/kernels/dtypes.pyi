class dtype:
    @property
    def is_floating_point(self) -> bool: ...
    @property
    def itemsize(self) -> int: ...

NAMES: tuple[str, ...]
bool_: dtype
uint8: dtype
int32: dtype
int64: dtype
bfloat16: dtype
float32: dtype
float64: dtype

def dtype_named(name: str) -> dtype: ...
def get_default_dtype() -> dtype: ...
def set_default_dtype(d: dtype, /) -> None: ...
