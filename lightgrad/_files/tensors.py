"""Reading and writing safetensors files."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightgrad._core.interop import from_numpy
from lightgrad._core.kernels import dtypes
from lightgrad._files import PathLike
from lightgrad._files.atomic import replacing
from lightgrad.errors import ArgumentError, DTypeError, FileFormatError
from lightgrad.tensor import Tensor

# safetensors allows 100 MB, but takes up to 32 times a header's size to parse it, and aborts if it cannot.
_LARGEST_HEADER_MIB = 16
_LENGTH_BYTES = 8  # a file begins with its header's length


class Pieces(NamedTuple):
    """A float32 tensor that is never held whole: `rows` gives consecutive parts of it, on the CPU."""

    shape: Sequence[int]
    rows: Iterator[Tensor]
    dtype: dtypes.dtype = dtypes.float32


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor | Pieces], metadata: dict[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # safetensors reads each array's memory in order, whatever its strides. It wants them all at once, so
    # pieces are written over zeros, which take no memory.
    pieces = {name: x for name, x in tensors.items() if isinstance(x, Pieces)}
    zeros = np.zeros(max((math.prod(x.shape) for x in pieces.values()), default=0), np.float32)
    arrays = {
        name: zeros[: math.prod(x.shape)].reshape(x.shape)
        if isinstance(x, Pieces)
        else np.asarray(x.detach().to("cpu").numpy(), order="C")
        for name, x in tensors.items()
    }
    with replacing(path) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {os.fspath(path)}: {error}") from error
        if fault := _header_fault(temporary):
            raise ArgumentError(
                f"cannot save {os.fspath(path)}: {fault}; keep long lists of numbers in tensors"
            )
        if pieces:
            _fill_in(temporary, pieces)


def _fill_in(path: Path, pieces: Mapping[str, Pieces]) -> None:
    with path.open("r+b") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        start = file.tell()
        for name, tensor in pieces.items():
            file.seek(start + header[name]["data_offsets"][0])
            file.writelines(rows.numpy().tobytes() for rows in tensor.rows)


class TensorReader:
    """An open safetensors file. Each tensor is read on request into memory of its own."""

    def __init__(self, path: PathLike, handle: Any) -> None:
        self.path = os.fspath(path)
        self.names: list[str] = handle.keys()
        self.metadata: dict[str, str] = handle.metadata() or {}
        self._handle = handle

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._handle.get_slice(name).get_shape())

    def dtype_name(self, name: str) -> str:
        """As safetensors spells it, such as "BF16"."""
        return str(self._handle.get_slice(name).get_dtype())

    def read(self, name: str) -> Tensor:
        from safetensors import SafetensorError

        try:
            if self.dtype_name(name) == "BF16":  # only then, since this import can take most of a second
                import ml_dtypes  # noqa: F401 (teaches NumPy, and so safetensors, about bfloat16)
            values = self._handle.get_tensor(name)
            if values.dtype == np.bool_:  # any byte but 0 is true, and the kernels count on 1
                np.not_equal(values.view(np.uint8), 0, out=values)
            return from_numpy(values)
        except SafetensorError as error:
            raise FileFormatError(f"{self.path} is damaged: {error}") from error
        except (DTypeError, TypeError, AttributeError) as error:  # the last two: NumPy lacks the type too
            raise FileFormatError(
                f"{self.path}: tensor {name!r} has the unsupported dtype {self.dtype_name(name)}"
            ) from error
        except ValueError as error:
            raise FileFormatError(
                f"{self.path}: tensor {name!r} has an unsupported shape: {error}"
            ) from error


@contextmanager
def read_tensors(path: PathLike) -> Iterator[TensorReader]:
    from safetensors import SafetensorError, safe_open

    damaged = f"{os.fspath(path)} is damaged or is not a safetensors file"
    if fault := _header_fault(Path(path)):
        raise FileFormatError(f"{damaged}: {fault}")
    try:
        with safe_open(os.fspath(path), "np", backend="pread") as handle:
            yield TensorReader(path, handle)
    except SafetensorError as error:
        cause = str(error).removeprefix("Error while deserializing header: ")
        if "not fully covered" in cause:
            cause = "its size is not the one that its header gives, as when a copy is cut short"
        raise FileFormatError(f"{damaged}: {cause:.300}") from error


def _header_fault(path: Path) -> str | None:
    """Why the header cannot be parsed, as far as the file's first bytes tell."""
    with path.open("rb") as file:
        start, size = file.read(64), os.fstat(file.fileno()).st_size
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if _LENGTH_BYTES + length <= size:
        if length > _LARGEST_HEADER_MIB << 20:
            return f"its header has {length:,} bytes, and the limit is {_LARGEST_HEADER_MIB} MiB"
        return None
    if start.startswith(b"PK\x03\x04"):
        return "it is a zip archive, such as torch.save writes"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the data with `git lfs pull`"
    if start[_LENGTH_BYTES:].lstrip()[:1] not in (b"", b"{"):
        return f"it begins with {start[:16]!r}"
    return f"it ends after {size:,} bytes, inside its header"
