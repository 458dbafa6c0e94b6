"""Reading a pickle that nobody vouches for.

pickle's own reader is not enough with a list of allowed names: a few bytes can make it allocate gigabytes,
hash a tuple of 2**100 items, overflow the C stack, or set attributes of the classes on the list.
"""

from __future__ import annotations

import contextlib
import pickletools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from lightgrad.errors import UnsafeFileError
from lightgrad.serialization import _pt_names
from lightgrad.tensor import Array, Tensor

_DEEPEST = 100  # levels in a key or an argument
_FREE_STEPS, _STEPS_PER_BYTE = 1 << 18, 4
_MOST_COLLISIONS = 64

_vouched_for: dict[str, Any] = {}


def _by_name(entries: Iterable[Any]) -> dict[str, Any]:
    pairs = (x if isinstance(x, tuple) else (x, f"{x.__module__}.{x.__qualname__}") for x in entries)
    return {name: value for value, name in pairs}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets files use these classes and functions. A pair gives one the dotted name that it has in files."""
    _vouched_for.update(_by_name(safe_globals))


def get_safe_globals() -> list[Any]:
    return [x if name in _by_name([x]) else (x, name) for name, x in _vouched_for.items()]


def clear_safe_globals() -> None:
    _vouched_for.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for a `with` block."""
    added = _by_name(safe_globals).items() - _vouched_for.items()
    _vouched_for.update(added)
    try:
        yield
    finally:
        for name, _ in added:
            _vouched_for.pop(name, None)


def _bytes(text: str | bytes = b"", encoding: str = "latin1") -> bytes:
    if encoding not in ("latin1", "latin-1") or not isinstance(text, str | bytes):
        raise ValueError("bytes are not stored as pickle stores them")
    return text.encode(encoding) if isinstance(text, str) else text


def _numpy_dtype(code: str, *flags: object) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufcSU]\d{1,6}", code):
        raise UnsafeFileError(f"numpy.dtype({code!r:.20}), which is not one of numbers or text")
    return np.dtype(code)


def _numpy_array(data: Any, dtype: np.dtype[Any], shape: Any, order: Any) -> Array:
    data = data if isinstance(data, bytearray) else _bytes(data)
    return np.frombuffer(data, _numpy_dtype(dtype.str[1:])).reshape(shape, order=order).copy(order)


_NUMPY_FUNCTIONS: dict[str, Any] = {
    "multiarray._reconstruct": lambda cls, shape, code: np.empty(0),
    "multiarray.scalar": lambda dtype, data: _numpy_array(data, dtype, (), "C")[()],
    "numeric._frombuffer": _numpy_array,
}
_FUNCTIONS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.complex": complex,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *stored: bytearray(_bytes(*stored)),
    "_codecs.encode": _bytes,
    "numpy.dtype": _numpy_dtype,
    **{f"numpy._core.{name}": function for name, function in _NUMPY_FUNCTIONS.items()},
}
_CALLABLE = {id(function) for function in (_FUNCTIONS | _pt_names.FUNCTIONS).values()}
_TAKING_TENSORS = {OrderedDict, set, *_pt_names.REBUILDERS.values()}
_OLD_MODULES = re.compile(r"^(__builtin__|copy_reg|numpy\.core)\b")
_NEW_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "numpy.core": "numpy._core"}
_LITERAL = re.compile(r"(BIN)?(INT[12]?|FLOAT)|LONG[14]?|(SHORT_)?BIN(UNICODE|BYTES)8?|UNICODE|BYTEARRAY8")
_LITERALS = {code.name for code in pickletools.opcodes if _LITERAL.fullmatch(code.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}


class SafeUnpickler:
    """A pickle machine that calls only harmless functions, and takes steps in proportion to a file's size."""

    def __init__(self, file_size: int, persistent_load: Callable[[Any], Any], encoding: str) -> None:
        self._steps_left = _FREE_STEPS + _STEPS_PER_BYTE * file_size
        self._persistent_load, self._encoding = persistent_load, encoding
        self._vouched_for: set[int] = set()
        self._buffers: set[object] = set()
        self._keys_by_hash: dict[int, set[Any]] = {}

    def load(self, file: Any) -> Any:
        stack: list[Any] = []
        below: list[list[Any]] = []  # a mark starts a new stack
        memo: dict[Any, Any] = {}

        def popped(count: int | None) -> list[Any]:
            """So many items, or all since the mark."""
            nonlocal stack
            if count is None:
                items, stack = stack, below.pop()
                return items
            return [stack.pop() for _ in range(count)][::-1]

        argument: Any
        for opcode, argument, _ in pickletools.genops(file):
            self._spend(1)
            match name := opcode.name:
                case _ if name in _LITERALS:
                    made = argument
                case "BINGET" | "LONG_BINGET" | "GET":
                    made = memo[argument]
                case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                    made = memo[len(memo) if argument is None else self._key(argument)] = stack.pop()
                case _ if name in _CONSTANTS:
                    made = _CONSTANTS[name]
                case _ if name in _EMPTY:
                    made = _EMPTY[name]()
                case "MARK":
                    below.append(stack)
                    stack = []
                    continue
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    made = tuple(popped(int(name[5:] or 0) or None))
                case "APPEND" | "APPENDS":
                    items = popped(1 if name == "APPEND" else None)
                    (made := self._expect(stack.pop(), list)).extend(items)
                case "SETITEM" | "SETITEMS":
                    items = popped(2 if name == "SETITEM" else None)
                    made = self._expect(stack.pop(), dict)
                    for key, value in zip(items[::2], items[1::2], strict=True):
                        made[self._key(key)] = value
                case "ADDITEMS":
                    items = popped(None)
                    (made := self._expect(stack.pop(), set)).update(map(self._key, items))
                case "FROZENSET":
                    made = frozenset(map(self._key, popped(None)))
                case "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which genops takes for Latin-1
                    made = _bytes(argument)
                    made = made if self._encoding == "bytes" else made.decode(self._encoding)
                case "GLOBAL":
                    made = self._find(argument.replace(" ", ".", 1))
                case "STACK_GLOBAL":
                    made = self._find(".".join(self._weighed(popped(2))))
                case "REDUCE" | "NEWOBJ":
                    function, arguments = popped(2)
                    made = self._call(function, self._expect(arguments, tuple), name == "NEWOBJ")
                case "BUILD":
                    made, state = popped(2)
                    self._build(made, state)
                case "BINPERSID":
                    made = self._persistent_load(self._weighed(stack.pop()))
                case "POP" | "POP_MARK":
                    popped(1 if name == "POP" and stack else None)
                    continue
                case "PROTO" | "FRAME" | "STOP":
                    continue
                case _:
                    raise UnsafeFileError(f"pickle's instruction {name}")
            stack.append(made)
        return stack.pop()

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise ValueError("it would take far more time or memory to build than its size explains")

    def _weighed(self, value: Any, takes_tensors: bool = False, depth: int = 0) -> Any:
        """Pays for copying, hashing or printing a value, in which the same part may occur many times."""
        if isinstance(value, tuple | list | dict | set | frozenset):
            if depth > _DEEPEST:
                raise ValueError(f"a key or an argument is nested over {_DEEPEST} levels deep")
            self._spend(len(value))
            for part in dict.items(value) if isinstance(value, dict) else value:
                self._weighed(part, takes_tensors, depth + 1)
        elif isinstance(value, str | bytes | bytearray):
            self._spend(len(value) // 8)
        elif isinstance(value, int):
            self._spend(value.bit_length() // 64)
        elif isinstance(value, np.ndarray | np.generic):
            self._spend(value.nbytes // 8)
        elif isinstance(value, Tensor) and not takes_tensors:  # with strides of 0 it can have any length
            raise ValueError("a tensor stands where it does not belong")
        return value

    def _key(self, key: Any) -> Any:
        if not isinstance(self._weighed(key, takes_tensors=True), str) and not (
            type(key) is int and 0 <= key < 1 << 60
        ):
            (alike := self._keys_by_hash.setdefault(hash(key), set())).add(key)
            if len(alike) > _MOST_COLLISIONS:
                raise ValueError("its keys are made to collide")
        return key

    def _expect(self, value: Any, kind: Any) -> Any:
        if not isinstance(value, kind) and id(type(value)) not in self._vouched_for:
            raise ValueError(f"a {type(value).__name__} stands where it does not belong")
        return value

    def _find(self, stored: str) -> Any:
        name = _OLD_MODULES.sub(lambda match: _NEW_MODULES[match[0]], stored)
        if (found := _pt_names.find(name) or _FUNCTIONS.get(name)) and not name.startswith("numpy."):
            return found
        for own, value in _vouched_for.items():
            if own in (name, stored) or _without_modules(own) == _without_modules(name):
                self._vouched_for.add(id(value))
                return value
        if found or name == "numpy.ndarray":
            return found or np.ndarray
        raise UnsafeFileError(f"the global {name:.200}")

    def _call(self, function: Any, arguments: tuple[Any, ...], is_new: bool) -> Any:
        if id(function) in self._vouched_for:
            return function.__new__(function, *arguments) if is_new else function(*arguments)
        if id(function) not in _CALLABLE:
            raise UnsafeFileError(f"a call of {getattr(function, '__name__', type(function).__name__)}")
        self._weighed(arguments, takes_tensors=function in _TAKING_TENSORS)
        if function in (OrderedDict, Counter, set, frozenset):
            for items in arguments:
                is_pairs = function is OrderedDict and not isinstance(items, dict)
                for item in items if isinstance(items, dict) else self._expect(items, list):
                    self._key(self._expect(item, list | tuple)[0] if is_pairs else item)
        made = function(*arguments)
        if isinstance(made, Tensor) and made.device.type != "meta" and made._buffer not in self._buffers:
            self._buffers.add(made._buffer)  # each conjugated view of a storage has one of its own
            self._spend(made._buffer.nbytes // 32)
        return made

    def _build(self, target: Any, state: Any) -> None:
        if id(type(target)) in self._vouched_for:
            _pt_names.set_state(target, state)
        elif isinstance(target, np.dtype):  # NumPy's own __setstate__ can turn numbers into pointers
            if _numpy_dtype(target.str[1:]) != target or self._expect(state, tuple)[1] == ">":
                raise UnsafeFileError("a big-endian numpy.dtype")
        elif type(target) is np.ndarray:
            _, shape, dtype, is_fortran, data = self._weighed(self._expect(state, tuple))
            array = _numpy_array(data, dtype, shape, "C")
            checked: Any = 1, array.shape, array.dtype, bool(is_fortran), array.tobytes()
            target.__setstate__(checked)
        elif type(target) is OrderedDict:
            self._spend(len(self._expect(state, dict)))
            if any(hasattr(OrderedDict, name) for name in state):
                raise UnsafeFileError("to replace a dict's methods")
            vars(target).update(state)
        else:
            raise UnsafeFileError(f"to set the state of a {type(target).__name__}")


def _without_modules(name: str) -> str:
    """The same for torch.nn.modules.linear.Linear and for lightgrad's class."""
    return re.sub(r"^(?:torch|lightgrad)\.(\w+)\.(?:\w+\.)*", r"torch.\1.", name)
