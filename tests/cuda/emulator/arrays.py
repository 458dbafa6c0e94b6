"""cupy.ndarray and CuPy's NumPy-like functions, computed by NumPy.

Only what the installed CuPy has is there, with only its keywords. Where CuPy behaves differently from NumPy,
so does this: host arrays are no operands, nothing becomes a host array by itself, reductions give 0-d arrays,
indices wrap around, no particular write to a repeated index wins, and failed factorisations go unnoticed.
DIFFERENT has the functions whose very results differ.
"""

import inspect
import operator
import re
from functools import cache, partial, reduce
from types import ModuleType

import cupy as real_cupy
import cupyx.scipy.special
import numpy as np
import scipy.special

from . import device

# The size of their results, or a check of their input, makes these wait for the device.
WAITING = {"argwhere", "bincount", "compress", "extract", "flatnonzero", "histogram", "nonzero", "unique"}
NOT_FOR_BFLOAT16 = {"argpartition", "argsort", "at", "lexsort", "partition", "sort", "unique"}
TAKING_HOST_ARRAYS = {"array", "asanyarray", "asarray"}
GIVING_HOST_VALUES = {
    "can_cast",
    "iscomplexobj",
    "may_share_memory",
    "ndim",
    "shape",
    "shares_memory",
    "size",
}
# Which ufuncs have each method.
UFUNC_METHODS = {
    "accumulate": {"add", "multiply"},
    "at": {"add", "maximum", "minimum"},
    "reduce": {"add", "maximum", "minimum", "multiply"},
    "reduceat": {"add"},
}
UFUNC_KEYWORDS = {"casting", "dtype", "out"}
AT_DTYPES = {"float32", "float64", "int32", "int64"}
LEGACY_STREAM, CUDA_DEVICE = 1, (2, 0)


def _argsort(x, axis=-1, kind=None):
    """A vector of floats is sorted by its bits, with both zeros alike. So a negative NaN comes first."""
    if x.dtype.kind == "f" and (x.ndim == 1 or axis is None):
        bits = np.where(x == 0, 0, x).ravel().view(f"i{x.itemsize}")
        x = np.where(bits < 0, ~(bits & np.iinfo(bits.dtype).max), bits)
    return np.argsort(x, axis, "stable")


def _sort(x, axis=-1, kind=None):
    return np.take_along_axis(x, _argsort(x, axis), axis)


def _isin(element, test_elements, assume_unique=False, invert=False):
    """A binary search, which counts on NaN coming last."""
    ordered = _sort(test_elements.ravel())
    places = np.array([np.searchsorted(ordered, x) for x in element.ravel()], int).reshape(element.shape)
    if not ordered.size:
        return np.full(element.shape, invert)
    return (ordered[np.minimum(places, ordered.size - 1)] == element) != invert


def _fmod(a, b, **keywords):
    """Integers go through float64."""
    dtype = np.result_type(a, b)
    if dtype.kind == "f":
        return np.fmod(a, b, **keywords)
    return np.where(np.equal(b, 0), 0, np.fmod(a, b, dtype=np.float64)).astype(dtype)


def _position(find, x, axis=None, keepdims=False):
    """Of several NaNs, any may win. Here it is the last."""
    is_nan = x != x
    last = (
        (x.size if axis is None else x.shape[axis])
        - 1
        - np.flip(is_nan, axis).argmax(axis, keepdims=keepdims)
    )
    return np.where(is_nan.any(axis, keepdims=keepdims), last, find(x, axis, keepdims=keepdims))


DIFFERENT = {
    "argmax": partial(_position, np.argmax),
    "argmin": partial(_position, np.argmin),
    "argsort": _argsort,
    "fmod": _fmod,
    "isin": _isin,
    "sort": _sort,
}


def _unwrapped(value, allow_host=False):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: CuPy takes no host array as an operand")
    if type(value) in (tuple, list):
        return type(value)(_unwrapped(item, allow_host) for item in value)
    return value


def _wrapped(value):
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_wrapped, value))
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = object.__new__(ndarray)
    array._values = np.asarray(value)
    if array._values.dtype.kind not in "biufc" and array._values.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {array._values.dtype}")
    return array


@cache
def _keywords_of(real):
    """The keywords that CuPy's function takes, or None if it does not say."""
    try:
        parameters = inspect.signature(real).parameters.values()
    except (TypeError, ValueError):  # compiled, with its signature at the start of its docstring
        signature = re.match(r"[\w.]+\((.*)\)", real.__doc__ or "")
        return set(re.findall(r"\w+", signature[1])) if signature and "**" not in signature[1] else None
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else {p.name for p in parameters}


def _call(name, function, allowed, /, *arguments, **keywords):
    if allowed is not None and not keywords.keys() <= allowed:
        raise TypeError(f"CuPy's {name} does not take {sorted(keywords.keys() - allowed)}")
    if name in TAKING_HOST_ARRAYS and not isinstance(arguments[0], ndarray):
        source = arguments[0]
        if hasattr(source, "__cuda_array_interface__"):
            arguments = (_from_interface(source), *arguments[1:])
        else:
            arguments = (_wrapped(np.array(_unwrapped(source, allow_host=True))), *arguments[1:])
    given, function = arguments, DIFFERENT.get(name, function)
    arguments, keywords = _unwrapped(arguments), {key: _unwrapped(value) for key, value in keywords.items()}
    if name in NOT_FOR_BFLOAT16 and arguments[0].dtype.name == "bfloat16":
        raise TypeError(f"CuPy's {name} does not support bfloat16")
    if name in WAITING or (name == "where" and len(arguments) == 1):
        device.synchronize()
    if name == "solve" and arguments[0].ndim > 2 and arguments[0].size and not arguments[1].size:
        raise ZeroDivisionError("CuPy steps through the batch by the size of a right-hand side")
    if name == "take":
        keywords["mode"] = "wrap"
    if name == "take_along_axis":
        axis = arguments[2] if len(arguments) > 2 else keywords.get("axis", -1)
        length = arguments[0].size if axis is None else arguments[0].shape[axis]
        arguments = (arguments[0], arguments[1] % max(length, 1), *arguments[2:])
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments, **keywords)
    except np.linalg.LinAlgError:
        if cupyx.geterr()["linalg"] == "raise":
            raise
        if name not in ("cholesky", "inv", "solve") or arguments[0].shape[-1] != arguments[0].shape[-2]:
            raise
        matrices = arguments[0]
        stand_in = np.broadcast_to(np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)
        result = function(stand_in, *arguments[1:], **keywords)
    if given and isinstance(given[0], ndarray) and result is arguments[0]:
        return given[0]
    return result if name in GIVING_HOST_VALUES else _wrapped(result)


class ufunc:
    def __init__(self, function):
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *arguments, **keywords):
        if any(isinstance(argument, list | tuple) for argument in arguments):
            raise TypeError(f"Unsupported type: CuPy's {self.__name__} takes no list as an operand")
        return _call(self.__name__, self._function, UFUNC_KEYWORDS, *arguments, **keywords)

    def _method(self, name):
        if name in UFUNC_METHODS and self.__name__ not in UFUNC_METHODS[name]:
            raise NotImplementedError(f"`cupy_{self.__name__}.{name}` is not supported yet")
        return partial(
            _call, name, getattr(self._function, name), _keywords_of(getattr(real_cupy.ufunc, name))
        )

    def __getattr__(self, name):
        if name not in ("outer", *UFUNC_METHODS):
            raise AttributeError(name)
        return self._method(name)

    def at(self, array, index, values):
        self._method("at")
        if array.dtype.name not in AT_DTYPES:
            raise TypeError(f"cupy.{self.__name__}.at does not support {array.dtype}")
        with np.errstate(all="ignore"):
            self._function.at(array._values, array._index(index), np.asarray(_unwrapped(values), array.dtype))


class Capsule:
    """What `__dlpack__` gives."""

    def __init__(self, array):
        self.array = array


def _current_stream_handle():
    return device.get_current_stream().ptr or LEGACY_STREAM


class ndarray:
    __slots__ = ("__weakref__", "_values")
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype = np.dtype(dtype)
        memptr = memptr or device.alloc(max(int(np.prod(shape)) * dtype.itemsize, 1))
        memory = _Memory(memptr.mem)
        self._values = np.ndarray(shape, dtype, np.asarray(memory), memptr.ptr - memptr.mem.ptr, strides)

    @property
    def data(self):
        return device.pointer_to(self._values)

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": _current_stream_handle(),
            "version": 3,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
        }

    def __dlpack_device__(self):
        return CUDA_DEVICE

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy or dl_device not in (None, CUDA_DEVICE):
            raise BufferError("the emulator exports no copies")
        if stream is not None and stream < -1:
            raise ValueError(
                f"On CUDA, the valid stream for the DLPack protocol is -1, 1, 2, ..., not {stream}"
            )
        consumer = stream or LEGACY_STREAM
        if consumer not in (-1, _current_stream_handle()):
            device.activity.waits.append((consumer, _current_stream_handle()))
        return Capsule(self)

    def get(self):
        device.synchronize()
        return self._values.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *arguments, **keywords):
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return getattr(getattr(mirror(real_cupy), function.__name__), method)(*arguments, **keywords)

    def __array_function__(self, function, types, arguments, keywords):
        path = [*function.__module__.split(".")[1:], function.__name__]
        ours = reduce(getattr, path, mirror(real_cupy))
        return NotImplemented if ours is function else ours(*arguments, **keywords)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real, value = getattr(real_cupy.ndarray, name), getattr(self._values, name)
        if callable(value):
            return partial(_call, name, getattr(np.ndarray, name), _keywords_of(real), self)
        return _wrapped(value) if isinstance(value, np.ndarray) else value

    def _index(self, index):
        """NumPy's index for CuPy's, in which arrays may be on the host, and their entries wrap around."""
        items = list(_unwrapped(index if isinstance(index, tuple) else (index,), allow_host=True))
        items = [np.array(item, None if item else int) if isinstance(item, list) else item for item in items]
        is_mask = [isinstance(item, np.ndarray) and item.dtype == bool for item in items]
        widths = [
            item.ndim if mask else int(item is not None and item is not ... and not isinstance(item, bool))
            for item, mask in zip(items, is_mask, strict=True)
        ]
        axis = 0
        for position, item in enumerate(items):
            if is_mask[position]:
                device.synchronize()
            elif isinstance(item, np.ndarray) and item.dtype.kind in "iu" and axis < self.ndim:
                items[position] = item.astype(np.int64) % self.shape[axis] if self.shape[axis] else item
            axis += self.ndim - sum(widths) if item is ... else widths[position]
        # With an Ellipsis, NumPy gives a 0-d view in place of a scalar.
        return (*items, ...) if all(item is not ... for item in items) else tuple(items)

    def __getitem__(self, index):
        return _wrapped(self._values[self._index(index)])

    def __setitem__(self, index, value):
        index, value = self._index(index), _unwrapped(value)
        if not any(isinstance(item, np.ndarray) for item in index):
            self._values[index] = value
            return
        # Backwards, so that code which counts on the last write winning fails.
        places = np.arange(self.size).reshape(self.shape)[index]
        values = np.empty(places.shape, self.dtype)
        values[...] = value
        self._values.flat[places.ravel()[::-1]] = values.ravel()[::-1]

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return repr(self.get())


def _define_operators():
    def define(name, function):
        setattr(ndarray, f"__{name}__", lambda *operands: _call(name, function, None, *operands))

    for name in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
        define(name, getattr(operator, name))
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():  # noqa: SIM905
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"r{name}", lambda a, b, function=function: function(b, a))
        define(f"i{name}", getattr(operator, f"__i{name}__"))


_define_operators()


class _Memory:
    """Shows device memory to NumPy, and keeps its owner alive."""

    def __init__(self, memory):
        self.memory = memory
        self.__array_interface__ = device.host_bytes(memory.ptr, memory.size).__array_interface__


def _from_interface(source):
    """The stream that the producer names is waited for on the host, as in CuPy."""
    interface = source.__cuda_array_interface__
    shape, dtype, (address, _) = interface["shape"], np.dtype(interface["typestr"]), interface["data"]
    if interface.get("stream") is not None:
        device.synchronize()
    if 0 in shape:
        return _wrapped(np.empty(shape, dtype))
    strides = interface.get("strides") or np.empty(shape, dtype).strides
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    below, extent = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + dtype.itemsize
    memory = device.UnownedMemory(address - below, extent, source, 0)
    return ndarray(shape, dtype, device.MemoryPointer(memory, below), strides)


def _from_dlpack(source):
    if not hasattr(source, "__dlpack_device__"):
        return source.array
    if source.__dlpack_device__() != CUDA_DEVICE:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return source.__dlpack__(stream=_current_stream_handle(), max_version=(1, 0), copy=None).array


def _empty(shape, dtype=float, order="C"):
    array = np.empty(shape, dtype, order)
    array.ravel("K").view(np.uint8)[:] = 0xFF if array.dtype != bool else 1
    return array


class _Mirror(ModuleType):
    """A module with the names of one of CuPy's, and NumPy's functions behind them."""

    def __init__(self, real):
        super().__init__(real.__name__)
        self._real, self._numpy = real, reduce(getattr, real.__name__.split(".")[1:], np)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        real = getattr(self._real, name)
        theirs = _empty if name == "empty" else getattr(self._numpy, name)
        if real is theirs or not (callable(real) or isinstance(real, ModuleType)):
            ours = real
        elif isinstance(real, ModuleType):
            ours = mirror(real)
        elif isinstance(theirs, np.ufunc):
            ours = ufunc(theirs)
        else:
            ours = partial(_call, name, theirs, _keywords_of(real))
        setattr(self, name, ours)
        return ours


@cache
def mirror(real):
    module = _Mirror(real)
    if real is real_cupy:
        module.ndarray, module.from_dlpack, module.asnumpy = ndarray, _from_dlpack, ndarray.get
    return module


def special_functions():
    """cupyx.scipy.special, computed by SciPy."""
    module = ModuleType("cupyx.scipy.special")
    for name in dir(cupyx.scipy.special):
        if isinstance(function := getattr(scipy.special, name, None), np.ufunc):
            setattr(module, name, ufunc(function))
    return module
