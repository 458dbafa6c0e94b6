class dtype:
    @property
    def is_floating_point(self) -> bool: ...
    @property
    def is_signed(self) -> bool: ...
    @property
    def itemsize(self) -> int: ...

NAMES: tuple[str, ...]
INTEGERS: tuple[dtype, ...]
NARROW_FLOATS: tuple[dtype, ...]
bool_: dtype
uint8: dtype
int8: dtype
int16: dtype
int32: dtype
int64: dtype
bfloat16: dtype
float16: dtype
float32: dtype
float64: dtype

def dtype_named(name: str) -> dtype: ...
def computed_in(stored: dtype) -> dtype: ...
def promote_types(type1: dtype, type2: dtype) -> dtype: ...
def get_default_dtype() -> dtype: ...
def set_default_dtype(d: dtype, /) -> None: ...
