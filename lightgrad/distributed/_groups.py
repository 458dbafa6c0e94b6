"""Joining the ranks, and groups of them."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import time
import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import numpy as np

from lightgrad._core.kernels.pool import get_num_threads, set_num_threads
from lightgrad._extras import require
from lightgrad.distributed import _launch
from lightgrad.errors import ArgumentError, UnsupportedError
from lightgrad.tensor import Tensor

_CALL_LENGTH = 96  # bytes
_GRACE = 2.0  # seconds, for the last messages of a rank that has left


class Backend:
    """Any of these means MPI."""

    GLOO, NCCL, MPI = "gloo", "nccl", "mpi"


class GroupMember:
    WORLD: ProcessGroup | None = None  # between init_process_group and destroy_process_group
    NON_GROUP_MEMBER = -100


class ProcessGroup:
    """Some of the ranks. A group of one has no communicator."""

    def __init__(self, ranks: list[int], comm: Any = None) -> None:
        self.ranks = ranks
        self.comm: Any = comm if len(ranks) > 1 else None
        self.backend, self.timeout = Backend.MPI, math.inf

    def __deepcopy__(self, memo: Any) -> ProcessGroup:
        return self

    def rank(self) -> int:
        return self.comm.Get_rank() if self.comm else 0

    def size(self) -> int:
        return len(self.ranks)

    def agree(self, call: str, tensors: Sequence[Tensor] = ()) -> None:
        """Raises on every rank unless all make the same call. MPI itself would hang, or mix up the data."""
        if not self.comm:
            return
        if tensors:
            layouts = repr([(tuple(tensor.shape), tensor.dtype) for tensor in tensors])
            count = sum(tensor.numel() for tensor in tensors)
            call += f" of {count} elements (layout {zlib.crc32(layouts.encode()):08x})"
        calls = np.zeros(self.size(), f"S{_CALL_LENGTH}")
        calls[self.rank()] = call
        request = self.comm.Iallgather(mpi().IN_PLACE, calls.view(np.uint8))
        self.wait(call, request, [] if self is _world else self.ranks)  # leaving is a call of the world's
        for place in np.flatnonzero(calls != calls[0]):
            raise ArgumentError(
                f"distributed: rank {self.ranks[0]} is at {calls[0].decode()}, "
                f"but rank {self.ranks[place]} is at {calls[place].decode()}"
            )

    def wait(self, call: str, request: Any, needed: Sequence[int], status: Any = None) -> None:
        """Until the request is complete, the time is up, or one of the `needed` ranks has left."""
        deadline, cause = time.monotonic() + self.timeout, f"the timeout of {self.timeout:g} s has passed"
        while not request.Test(status):
            for rank in needed:
                if _farewells.Iprobe(rank):
                    deadline, cause, needed = time.monotonic() + _GRACE, f"rank {rank} has left", ()
            if time.monotonic() > deadline:
                raise ArgumentError(f"distributed: rank {get_rank()} is at {call}, but {cause}")
            os.sched_yield()


_ALONE = ProcessGroup([0])
_world: ProcessGroup | None = None
_farewells: Any = None  # the communicator on which a rank says that it leaves


def mpi() -> Any:
    return sys.modules["mpi4py.MPI"]


def _join() -> ProcessGroup:
    """From then on the ranks of a host share its cores, and an error on one rank ends all."""
    global _farewells
    _launch.check_connected()
    large_messages = require("mpi4py.util.pkl5", "mpi", "running as one of several processes")
    with contextlib.suppress(KeyError, OSError, ValueError):  # a child that spoke on it would hang the ranks
        os.set_inheritable(int(os.environ["PMI_FD"]), False)
    comm = large_messages.Intracomm(mpi().COMM_WORLD.Dup())  # apart from the user's own messages
    size = comm.Get_size()
    _launch.check_size(size)
    _launch.refuse_other_launchers(size)
    if size > 1:
        _farewells = mpi().COMM_WORLD.Dup()
        _share_cores(comm)
        _abort_on_uncaught_errors()
        atexit.register(_leave)
    return ProcessGroup(list(range(size)), comm)


def _share_cores(comm: Any) -> None:
    """Divides the threads among the ranks that may run on the same cores."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    host = comm.Split_type(mpi().COMM_TYPE_SHARED)
    sharers = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
    host.Free()
    if not any(os.environ.get(f"{library}_NUM_THREADS", "").strip() for library in ("LIGHTGRAD", "OMP")):
        set_num_threads(max(1, get_num_threads() // sharers))


def _abort_on_uncaught_errors() -> None:
    report = sys.excepthook

    def report_and_abort(*error: Any) -> None:
        try:
            report(*error)
        finally:
            abort()

    sys.excepthook = report_and_abort


def _leave() -> None:
    """sys.exit passes by the hook, so leaving is a call too: ranks that expect another one then raise."""
    if not mpi().Is_finalized():
        everyone = world()
        everyone.timeout = math.inf
        sent = [_farewells.Isend(b"", rank) for rank in everyone.ranks]
        try:
            everyone.agree("exit")
        except ArgumentError as error:
            print(error, file=sys.stderr)
            abort()
        mpi().Request.Waitall(sent + [_farewells.Irecv(bytearray(), rank) for rank in everyone.ranks])


def world(force: bool = False) -> ProcessGroup:
    """All the ranks, which join on the first call."""
    global _world
    if _world is None and (force or not _launch.is_switched_off()):
        if force or _launch.is_launched():
            _world = _join()
        else:
            _launch.refuse_other_launchers(1)
    return _world or _ALONE


def members(group: Any) -> ProcessGroup | None:
    """The group that an argument means, or None if this rank is not in it."""
    if not (group is None or isinstance(group, ProcessGroup) or group == GroupMember.NON_GROUP_MEMBER):
        raise TypeError(f"distributed: expected a group from new_group, got {type(group).__name__}")
    return world() if group is None else group if isinstance(group, ProcessGroup) else None


def _configured(group: ProcessGroup, backend: str | None, timeout: timedelta | None) -> ProcessGroup:
    if backend is not None:
        if not {x.rpartition(":")[2] for x in backend.lower().split(",")} <= {"gloo", "nccl", "mpi"}:
            raise UnsupportedError(f"distributed: the backends are 'gloo', 'nccl' and 'mpi', got {backend!r}")
        group.backend = backend.lower()
    if timeout is not None:
        group.timeout = timeout.total_seconds()
    return group


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: None = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: object = None,
) -> None:
    """Joins the other ranks, as the first call of a collective does too. MPI finds them, not `init_method`.

    The backend "mpi" starts MPI even where no launcher is recognised.
    """
    joined = world(force=backend == Backend.MPI)
    if world_size not in (-1, joined.size()) or rank not in (-1, joined.rank()):
        raise UnsupportedError(
            f"init_process_group: got rank={rank} and world_size={world_size}, but MPI makes this rank "
            f"{joined.rank()} of {joined.size()}. A script cannot start its own ranks, as with spawn: start "
            f"it with `mpiexec -n {max(world_size, joined.size())} lightgrad run`, and read RANK"
        )
    GroupMember.WORLD = _configured(joined, backend, timeout)


def destroy_process_group(group: Any = None) -> None:
    """MPI itself stays until the process ends, so the ranks can join again."""
    if group is None or group is GroupMember.WORLD:
        GroupMember.WORLD = None


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    *,
    group_desc: str | None = None,
    device_id: object = None,
) -> Any:
    """Every rank calls this. Those not among `ranks` get a value for which collectives do nothing."""
    everyone = world()
    chosen = sorted(map(int, everyone.ranks if ranks is None else ranks))
    if not chosen or len(set(chosen) & set(everyone.ranks)) != len(chosen):
        raise ArgumentError(f"new_group: {chosen} are not distinct ranks among {everyone.size()}")
    everyone.agree(f"new_group of {chosen}")
    is_member = everyone.rank() in chosen
    comm = everyone.comm and everyone.comm.Split(is_member, everyone.rank())
    made = _configured(ProcessGroup(chosen, comm), backend or everyone.backend, timeout)
    return made if is_member else GroupMember.NON_GROUP_MEMBER


def is_initialized() -> bool:
    return GroupMember.WORLD is not None


def get_rank(group: Any = None) -> int:
    """This process's number, from 0; -1 if it is not in the group."""
    if group is None and (inherited := _launch.of_parent_rank("PMI_RANK")) is not None:
        return inherited
    return found.rank() if (found := members(group)) else -1


def get_world_size(group: Any = None) -> int:
    """How many processes there are; -1 if this one is not in the group."""
    if group is None and (inherited := _launch.of_parent_rank("PMI_SIZE")) is not None:
        return inherited
    return found.size() if (found := members(group)) else -1


def get_backend(group: Any = None) -> str:
    return (members(group) or world()).backend


def abort(status: int = 1) -> NoReturn:
    """Ends every rank at once, with an exit status."""
    if world().comm:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.2)  # mpiexec drops the output that it has not passed on yet
        mpi().COMM_WORLD.Abort(status)
    sys.exit(status)
