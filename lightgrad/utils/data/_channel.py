"""Messages between a loader and a worker, over a socket. Nothing of them outlives the two processes."""

from __future__ import annotations

import io
import pickle
import socket
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from lightgrad._core.factories import empty
from lightgrad._core.kernels import dtypes
from lightgrad.errors import AutogradError
from lightgrad.tensor import Tensor

PATIENCE = 0.1  # seconds of silence after which a side checks on the other


class _Pickler(pickle.Pickler):
    """Sets tensors aside, so that only their own elements are sent, and are read straight into place."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.numbers: dict[Tensor, int] = {}

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, Tensor) and not value.is_leaf:
            raise AutogradError(
                "DataLoader: a batch was computed from a tensor that requires grad, and its graph cannot "
                "leave the worker; detach() it, or use num_workers=0"
            )
        return self.numbers.setdefault(value, len(self.numbers)) if type(value) is Tensor else None


def _bytes_of(tensor: Tensor) -> memoryview:
    """Of a tensor that `empty` has made."""
    return memoryview(cast(Any, tensor._buffer))[: tensor.nbytes]


def _on_host(shape: tuple[int, ...], dtype: dtypes.dtype) -> Tensor:
    return empty(shape, dtype=dtype, device="cpu")


def pack(message: object) -> list[Any]:
    """The pieces to send. They are copies, so the sender may go on to change the message."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(message)
    forms = [(tuple(x.shape), x.dtype, x.device, x.requires_grad) for x in pickler.numbers]
    header = pickle.dumps((file.tell(), forms))
    copies = [_bytes_of(_on_host(x.shape, x.dtype).copy_(x.detach().cpu())) for x in pickler.numbers]
    return [len(header).to_bytes(8) + header, file.getvalue(), *copies]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, tensors: list[Tensor]) -> None:
        super().__init__(file)
        self._tensors = tensors

    def persistent_load(self, number: int) -> Tensor:
        return self._tensors[number]


class Parcel(NamedTuple):
    """A message that has arrived whole. Opening it runs the classes in it, and may fail."""

    body: bytearray
    tensors: list[Tensor]

    def open(self) -> Any:
        return _Unpickler(io.BytesIO(self.body), self.tensors).load()


class Channel:
    """One end. Its calls run `waiting()` whenever the other end is silent for a while; that may raise."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        end.settimeout(PATIENCE)

    def send(self, pieces: list[Any], waiting: Callable[[], None]) -> None:
        for piece in pieces:
            self._transfer(self.socket.send, piece, waiting)

    def receive(self, waiting: Callable[[], None]) -> Parcel:
        def filled(size: int) -> bytearray:
            self._transfer(self.socket.recv_into, data := bytearray(size), waiting)
            return data

        size, forms = pickle.loads(filled(int.from_bytes(filled(8))))
        body, tensors = filled(size), []
        for shape, dtype, device, required in forms:
            tensor = _on_host(shape, dtype)
            self._transfer(self.socket.recv_into, _bytes_of(tensor), waiting)
            tensors.append(tensor.to(device).requires_grad_(required))
        return Parcel(body, tensors)

    @staticmethod
    def _transfer(move: Callable[[memoryview], int], data: Any, waiting: Callable[[], None]) -> None:
        rest = memoryview(data)
        while len(rest):
            try:
                count = move(rest)
            except TimeoutError:
                count = -1
            if count == 0:
                raise ConnectionResetError("the other end has closed")
            if count < 0:
                waiting()
            else:
                rest = rest[count:]
