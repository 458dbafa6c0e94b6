"""What runs in a loader's worker process.

Two threads take requests in and send replies out. So neither side can block the other, and the worker ends
with its loader even while the data set is stuck.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import random
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from lightgrad._core.kernels.pool import set_num_threads
from lightgrad.errors import WorkerError
from lightgrad.ops.random import manual_seed
from lightgrad.utils.data import _fetching
from lightgrad.utils.data._channel import Channel, Parcel, pack
from lightgrad.utils.data._fetching import Exhausted, Fetcher, WorkerInfo

GRACE = 2.0  # seconds in which a busy worker may finish its batch, once its loader has gone


class Job:
    """What a worker is to do. A forked one inherits it.

    For any other it is pickled while the process starts, as locks and shared values must be, but is sent
    afterwards: multiprocessing would wait for ever to hand a large one to a process that died on starting.
    """

    def __init__(self, fetcher: Fetcher, worker_init_fn: Callable[[int], object] | None) -> None:
        self.parts = fetcher, worker_init_fn
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self.parts))
        return type(None), ()


def run(end: socket.socket, job: Job | None, id: int, num_workers: int, parent: int | None) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the loader's process to act on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    set_num_threads(1)
    channel, ended = Channel(end), threading.Event()
    requests: queue.SimpleQueue[Parcel | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()

    def check_parent() -> None:
        # Forked processes hold the parent's end open, so its death does not close the socket.
        if parent is not None and os.getppid() != parent:
            raise ConnectionResetError

    def take_in() -> None:
        try:
            with contextlib.suppress(OSError):
                while True:
                    requests.put(channel.receive(check_parent))
        finally:
            ended.set()
            requests.put(None)
            time.sleep(GRACE)
            os._exit(0)

    def send_out() -> None:
        with contextlib.suppress(OSError):
            while True:
                channel.send(replies.get(), check_parent)

    for work in (take_in, send_out):
        threading.Thread(target=work, daemon=True).start()
    server = _Server(job, id, num_workers)
    while (request := requests.get()) is not None and not ended.is_set():
        if (reply := server.answer(request)) is not None:
            replies.put(reply)


class _Server:
    """Answers each "fetch" with ("batch", batch), ("end", None) or ("error", exception), and nothing else."""

    def __init__(self, job: Job | None, id: int, num_workers: int) -> None:
        self._job, self._id, self._num_workers = job, id, num_workers
        self._is_new = True
        self._setback: list[Any] | None = None  # the reply that says why this epoch could not start

    def answer(self, request: Parcel) -> list[Any] | None:
        kind = "fetch"  # the only kind whose content may fail to unpickle
        try:
            kind, content = request.open()
            if kind == "fetch":
                return self._setback or pack(("batch", self.fetch(content)))
            getattr(self, kind)(content)
        except Exhausted:
            return pack(("end", None))
        except Exception as error:
            reply = pack(("error", _portable(error, self._id)))
            if kind == "fetch":
                return reply
            self._setback = reply
        return None

    def load(self, pickled: bytes) -> None:
        self._job = Job(*pickle.loads(pickled))

    def start_epoch(self, base_seed: int) -> None:
        if self._job is None:  # loading it has failed
            return
        self._setback = None
        fetcher, worker_init_fn = self._job.parts
        if self._is_new:  # a persistent worker's streams go on, since worker_init_fn may have seeded them
            seed = base_seed + self._id
            manual_seed(seed)
            random.seed(seed)
            np.random.seed(np.random.SeedSequence(seed).generate_state(4))  # `[seed]` would repeat `random`
            _fetching.this_worker = WorkerInfo(self._id, self._num_workers, seed, fetcher.dataset)
            if worker_init_fn is not None:
                worker_init_fn(self._id)
            self._is_new = False
        fetcher.start_epoch()

    def fetch(self, indices: Any) -> Any:
        assert self._job is not None
        return self._job.parts[0].fetch(indices)


def _portable(error: Exception, id: int) -> Exception:
    """A copy that the loader's process can unpickle, with the traceback, which pickle drops, as a note."""
    copy: Exception
    try:
        copy = pickle.loads(pickle.dumps(error))
        pack(copy)
    except Exception:
        copy = WorkerError(f"DataLoader: worker {id} raised {type(error).__name__}: {error}")
    if isinstance(copy, StopIteration):  # it would pass for the end of the epoch
        copy = WorkerError(f"DataLoader: worker {id} raised StopIteration")
    copy.add_note(f"Raised in DataLoader worker {id}:\n{''.join(traceback.format_exception(error)).rstrip()}")
    return copy
