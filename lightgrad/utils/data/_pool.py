"""A loader's worker processes, and a pass over the data that they serve."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
import socket
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from lightgrad.errors import WorkerError
from lightgrad.utils.data import _worker
from lightgrad.utils.data._channel import Channel, Parcel, pack
from lightgrad.utils.data._fetching import Fetcher


def _stop(processes: list[BaseProcess], channels: list[Channel]) -> None:
    for channel in channels:
        with contextlib.suppress(OSError), channel.socket:
            channel.socket.shutdown(socket.SHUT_RDWR)  # unlike closing, it acts on forked copies too
    deadline = time.monotonic() + _worker.GRACE
    try:
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            process.kill()
            process.join()


class WorkerSettings(Protocol):
    """The attributes of a DataLoader that are about its workers."""

    num_workers: int
    timeout: float
    prefetch_factor: int | None
    persistent_workers: bool
    worker_init_fn: Callable[[int], object] | None
    multiprocessing_context: Any


class Pool:
    """Each worker answers its requests in order. They all end when the pool is closed or freed."""

    def __init__(self, loader: WorkerSettings, fetcher: Fetcher) -> None:
        self.processes: list[BaseProcess] = []
        self.user: Callable[[], WorkerPass | None] = lambda: None
        self._channels: list[Channel] = []
        self._owner = os.getpid()
        # Unlike weakref.finalize, it does nothing in a forked child, and runs before multiprocessing's exit.
        self.close = multiprocessing.util.Finalize(self, _stop, (self.processes, self._channels), None, 1)
        self._timeout = loader.timeout
        self._unanswered, self._stale = [0] * loader.num_workers, [0] * loader.num_workers
        context = loader.multiprocessing_context or multiprocessing.get_context()
        self._starts_afresh = context.get_start_method() != "fork"
        parent = None if context.get_start_method() == "forkserver" else self._owner
        jobs = [_worker.Job(fetcher, loader.worker_init_fn) for _ in range(loader.num_workers)]
        with self.closed_on_error():
            for id, job in enumerate(jobs):
                ours, theirs = socket.socketpair()
                self._channels.append(Channel(ours))
                with theirs:
                    arguments = theirs, job, id, len(jobs), parent
                    process = context.Process(target=_worker.run, args=arguments, daemon=True)
                    process.start()
                self.processes.append(process)
            for id, job in enumerate(jobs):
                if job.pickled is not None:
                    self._tell(id, "load", job.pickled)

    def is_free(self) -> bool:
        """Whether another pass can have it."""
        return self._owner == os.getpid() and self.close.still_active() and self.user() is None

    def start_epoch(self, seed: int) -> None:
        self._stale = list(self._unanswered)  # of a pass that was broken off
        for id in range(len(self.processes)):
            self._tell(id, "start_epoch", seed)

    def _tell(self, id: int, kind: str, content: object) -> None:
        with self._talking_to(id) as waiting:
            self._channels[id].send(pack((kind, content)), waiting)

    def ask(self, id: int, request: list[Any]) -> None:
        with self._talking_to(id) as waiting:
            self._channels[id].send(request, waiting)
            self._unanswered[id] += 1

    def receive(self, id: int) -> Parcel:
        with self._talking_to(id) as waiting:
            for _ in range(1 + self._stale[id]):
                reply = self._channels[id].receive(waiting)
                self._unanswered[id] -= 1
            self._stale[id] = 0
        return reply

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _talking_to(self, id: int) -> Iterator[Callable[[], None]]:
        """Whatever cuts a message short, Ctrl-C included, leaves the channel useless and ends the workers."""
        if self._owner != os.getpid() or not self.close.still_active():
            raise WorkerError("DataLoader: this pass has lost its workers; iterate over the loader again")
        started = time.monotonic()

        def waiting() -> None:
            for other, process in enumerate(self.processes):
                if not process.is_alive():
                    raise self._death(other)
            if self._timeout and time.monotonic() - started > self._timeout:
                for process in self.processes:
                    process.kill()  # they have had their time
                raise WorkerError(
                    f"DataLoader: timed out after {self._timeout} seconds, waiting for worker {id}"
                )

        with self.closed_on_error():
            try:
                yield waiting
            except ConnectionError:
                raise self._death(id) from None

    def _death(self, id: int) -> WorkerError:
        process = self.processes[id]
        process.join(5)  # its socket closes a moment before it can be asked
        code = process.exitcode
        if code is not None and code < 0:
            names = {-number.value: number.name for number in signal.Signals}
            cause = f"was killed by signal {names.get(code, -code)}"
            cause += ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        else:
            cause = f"exited unexpectedly with code {code}"
            if self._starts_afresh:
                cause += "; it imports the main script, whose work must be under `if __name__ == '__main__':`"
        return WorkerError(f"DataLoader: worker {id} (pid {process.pid}) {cause}")


class WorkerPass:
    """Batches in the sampler's order. The workers take turns, and each is kept `prefetch_factor` ahead."""

    def __init__(self, loader: WorkerSettings, pool: Pool, indices: Iterator[Any], seed: int) -> None:
        self._pool, self._indices, self._is_persistent = pool, indices, loader.persistent_workers
        self._due: deque[int | Exception] = deque()  # who has each batch, or why it could not be asked for
        workers = range(len(pool.processes))
        pool.user = weakref.ref(self)
        pool.start_epoch(seed)
        for id in [*workers] * (loader.prefetch_factor or 1):
            self._ask(id)

    def _ask(self, id: int) -> None:
        try:
            request = pack(("fetch", next(self._indices)))
        except StopIteration:
            self._indices = iter(())
        except Exception as error:  # it waits its turn, so that the batches before it are not lost
            self._due.append(error)
            self._indices = iter(())
        else:
            self._pool.ask(id, request)
            self._due.append(id)

    def __iter__(self) -> WorkerPass:
        return self

    def __next__(self) -> Any:
        with self._pool.closed_on_error():  # an interruption may come between a reply and its bookkeeping
            kind, content = self._take()
        if kind == "batch":
            return content
        try:
            raise content
        finally:
            del content  # or the traceback and this frame would keep each other, and the workers, alive

    def _take(self) -> tuple[str, Any]:
        while self._due:
            if isinstance(id := self._due[0], Exception):
                return "error", self._due.popleft()
            reply = self._pool.receive(id)
            self._due.popleft()
            try:
                kind, content = reply.open()
            except Exception as error:
                self._ask(id)
                return "error", error
            if kind != "end":  # after which the other workers go on
                self._ask(id)
                return kind, content
        if self._pool.user() is self:
            self._pool.user = lambda: None
            if not self._is_persistent:
                self._pool.close()
        return "error", StopIteration()
