"""Data-parallel training on MPI. Without a launcher such as mpiexec there is one rank, and MPI is not needed.

    distributed.broadcast_parameters(model)
    for x, y in this_ranks_batches:
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        distributed.all_reduce_gradients(model.parameters())
        optimizer.step()

Every rank must make the same calls in the same order. Tensors on a GPU go through host memory.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lightgrad._core.kernels import dtypes
from lightgrad._core.kernels.pool import get_num_threads, set_num_threads
from lightgrad._core.ops.slicing import cat
from lightgrad._extras import require
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.errors import ArgumentError, DTypeError, UnsupportedError
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.creation import zeros_like
from lightgrad.tensor import Array, Tensor

__all__ = [
    "abort",
    "all_reduce",
    "all_reduce_gradients",
    "barrier",
    "broadcast",
    "broadcast_parameters",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_available",
    "is_initialized",
]

_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")  # MPICH's kin; Open MPI; MVAPICH
_MPI_VARIABLES = (*_MPI_SIZES, "PMIX_RANK", "PMI_RANK", "PALS_RANKID")
_OTHER_SIZES = ("WORLD_SIZE", "HOROVOD_SIZE")  # torchrun, and with it accelerate and DeepSpeed; horovodrun
_SWITCH = "LIGHTGRAD_DISTRIBUTED"
_OR_ALONE = f", or set {_SWITCH}=0 to run each process on its own"
_LONGEST_MESSAGE = 1 << 27  # elements; MPI before version 4 counts in 32 bits
_BUCKET_MB = 25
_CALL_LENGTH = 96  # bytes
_EXIT = "exit"


class _Started(NamedTuple):
    variable: str
    processes: int

    def __str__(self) -> str:
        return f"{self.processes} processes were started ({self.variable})"


def _started(variables: Sequence[str]) -> _Started | None:
    """How many processes there are, by the first of the variables that is set."""
    values = ((variable, os.environ.get(variable, "")) for variable in variables)
    return next((_Started(variable, int(value)) for variable, value in values if value.isdecimal()), None)


def _scheduled() -> _Started | None:
    """The tasks of srun or jsrun, where MPI may work. A lone batch script has SLURM_NTASKS too."""
    is_later_task = os.environ.get("SLURM_PROCID", "0") != "0"
    return _started(["SLURM_STEP_NUM_TASKS", "JSM_NAMESPACE_SIZE", *["SLURM_NTASKS"] * is_later_task])


def _is_launched() -> bool:
    scheduled = _scheduled()
    return any(map(os.environ.get, _MPI_VARIABLES)) or bool(scheduled and scheduled.processes > 1)


def _refuse_other_launchers(size: int) -> None:
    """Each of their processes would be rank 0, and train on everything by itself."""
    if (started := _started(_OTHER_SIZES)) and started.processes > size:
        raise UnsupportedError(
            f"{started} by a launcher such as torchrun, which does not connect them through MPI: "
            f"use mpiexec -n {started.processes}{_OR_ALONE}"
        )


def _check_connected() -> None:
    """A rank's child has its variables, but not its socket. MPICH would end the process on finding that."""
    if "PMI_FD" in os.environ and "mpi4py.MPI" not in sys.modules:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode):
                return
        raise ArgumentError(
            "this process was started by an MPI rank, and cannot join the ranks: "
            f"start it with mpiexec itself{_OR_ALONE}"
        )


class _World:
    """All the ranks, on a communicator of our own, which keeps our messages apart from the user's."""

    def __init__(self) -> None:
        _check_connected()
        started = _started(_MPI_SIZES) or _scheduled()
        self.mpi = require("mpi4py.MPI", "mpi", "running as one of several processes")
        with contextlib.suppress(KeyError, OSError, ValueError):
            os.set_inheritable(
                int(os.environ["PMI_FD"]), False
            )  # a child that spoke on it would hang the ranks
        self.comm = self.mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        if started and started.processes > self.size == 1:
            raise ArgumentError(
                f"{started}, but MPI sees one: use the mpiexec of the MPI library that mpi4py loads, "
                f"or srun with its --mpi option{_OR_ALONE}"
            )
        _refuse_other_launchers(self.size)
        if self.size > 1:
            self._share_cores()
            self._abort_on_uncaught_errors()
            atexit.register(self._leave)

    def _share_cores(self) -> None:
        """Divides the threads among the ranks that may run on the same cores."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharers = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
        host.Free()
        if not any(os.environ.get(f"{library}_NUM_THREADS", "").strip() for library in ("LIGHTGRAD", "OMP")):
            set_num_threads(max(1, get_num_threads() // sharers))

    def _abort_on_uncaught_errors(self) -> None:
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            try:
                report(*error)
            finally:
                abort()

        sys.excepthook = report_and_abort

    def _leave(self) -> None:
        """sys.exit passes by the hook, so leaving is a call too: ranks that expect another one then raise."""
        if not self.mpi.Is_finalized():
            try:
                self.agree(_EXIT)
            except ArgumentError as error:
                print(error, file=sys.stderr)
                abort()

    def agree(self, call: str, tensors: Sequence[Tensor] = ()) -> None:
        """Raises on every rank unless all make the same call. MPI itself would hang, or mix up the data."""
        if tensors:
            layouts = repr([(tuple(tensor.shape), tensor.dtype) for tensor in tensors])
            count = sum(tensor.numel() for tensor in tensors)
            call += f" of {count} elements (layout {zlib.crc32(layouts.encode()):08x})"
        calls = np.zeros(self.size, f"S{_CALL_LENGTH}")
        calls[self.rank] = call
        self.comm.Allgather(self.mpi.IN_PLACE, calls.view(np.uint8))
        for rank in np.flatnonzero(calls != calls[0]):
            raise ArgumentError(
                f"distributed: rank 0 is at {calls[0].decode()}, but rank {rank} is at {calls[rank].decode()}"
            )

    def add_up(self, values: Array) -> None:
        self.comm.Allreduce(self.mpi.IN_PLACE, values, self.mpi.SUM)


_world: _World | None = None


def init_process_group(backend: str | None = None) -> None:
    """Joins the other ranks. The first call of any function here does so too.

    From then on the ranks of a host share its cores, and an error on one rank ends all. The backend "mpi"
    starts MPI even where no launcher is recognised. A launcher that MPI cannot work under is refused.
    """
    global _world
    if backend not in (None, "mpi"):
        raise UnsupportedError(f"init_process_group: the only backend is 'mpi', got {backend!r}")
    if _world or (backend is None and os.environ.get(_SWITCH) == "0"):
        return
    if backend or _is_launched():
        _world = _World()
    else:
        _refuse_other_launchers(1)


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _world is not None


def _others() -> _World | None:
    """The world, if it has more than this rank."""
    init_process_group()
    return _world if _world and _world.size > 1 else None


def _of_parent_rank(variable: str) -> int | None:
    """A loader's spawned worker cannot join the ranks, but may ask which of them it works for."""
    processes = sys.modules.get("multiprocessing")
    if not (processes and processes.parent_process()) or os.environ.get(_SWITCH) == "0":
        return None
    found = _started([variable, variable.replace("PMI", "OMPI_COMM_WORLD")])
    return None if found is None else found.processes


def get_rank() -> int:
    """This process's number, from 0."""
    if (inherited := _of_parent_rank("PMI_RANK")) is not None:
        return inherited
    return world.rank if (world := _others()) else 0


def get_world_size() -> int:
    """How many processes there are."""
    if (inherited := _of_parent_rank("PMI_SIZE")) is not None:
        return inherited
    return world.size if (world := _others()) else 1


def barrier() -> None:
    """Waits for all ranks."""
    if world := _others():
        world.agree("barrier")


def abort(status: int = 1) -> NoReturn:
    """Ends every rank at once, with an exit status."""
    if world := _others():
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.2)  # mpiexec drops the output that it has not passed on yet
        world.mpi.COMM_WORLD.Abort(status)
    sys.exit(status)


def broadcast(tensor: Tensor, src: int = 0) -> None:
    """Overwrites the tensor with its values on rank `src`."""
    _broadcast("broadcast", [expect_tensor("broadcast", tensor)], src)


def broadcast_parameters(module: Any, src: int = 0) -> None:
    """Overwrites the module's parameters and buffers with those of rank `src`."""
    _broadcast("broadcast_parameters", [*module.parameters(), *module.buffers()], src)


def _broadcast(caller: str, tensors: list[Tensor], src: int) -> None:
    if src not in range(get_world_size()):
        raise ArgumentError(f"{caller}: src must be one of the {get_world_size()} ranks, got {src!r}")
    if world := _others():
        world.agree(f"{caller} from rank {src}", tensors)
        for bucket in _buckets(tensors, _BUCKET_MB):
            _exchange(bucket, lambda values: world.comm.Bcast(values.view(np.uint8), src))


def all_reduce(tensor: Tensor) -> None:
    """Overwrites the tensor with its sum over the ranks. Autograd does not see this."""
    if expect_tensor("all_reduce", tensor).dtype is dtypes.bool_:
        raise DTypeError("all_reduce: cannot sum bool tensors; convert to an integer dtype")
    if world := _others():
        world.agree("all_reduce", [tensor])
        _exchange([tensor], world.add_up)


def all_reduce_gradients(
    parameters: Iterable[Tensor], *, average: bool = True, bucket_cap_mb: float = _BUCKET_MB
) -> None:
    """Overwrites each gradient with its mean over the ranks, or with its sum if not `average`.

    Gradients travel together, up to `bucket_cap_mb` MiB at a time, and 16-bit floats add in float32. A
    missing gradient counts as zero, and stays None only if it is missing on every rank.
    """
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    distinct = list(dict.fromkeys(expect_tensor("all_reduce_gradients", tensor) for tensor in parameters))
    if not bucket_cap_mb > 0:
        raise ArgumentError(f"all_reduce_gradients: bucket_cap_mb must be positive, got {bucket_cap_mb}")
    if not (world := _others()):
        return
    world.agree(f"all_reduce_gradients({average}, {bucket_cap_mb:g})", distinct)
    holders = np.array([parameter.grad is not None for parameter in distinct], np.int64)
    world.add_up(holders)
    for parameter, count in zip(distinct, holders, strict=True):
        if count and parameter.grad is None:
            parameter.grad = zeros_like(parameter)

    def combine(values: Array) -> None:
        world.add_up(values)
        if average:
            values /= world.size

    gradients = [parameter.grad for parameter in distinct if parameter.grad is not None]
    for bucket in _buckets(gradients, bucket_cap_mb):
        _exchange(bucket, combine)


def _buckets(tensors: Iterable[Tensor], cap_mb: float) -> Iterator[list[Tensor]]:
    """Runs of tensors of one dtype that fit under the cap. A larger tensor goes alone."""
    bucket: list[Tensor] = []
    size = 0
    for tensor in tensors:
        if bucket and (tensor.dtype is not bucket[0].dtype or size + tensor.nbytes > cap_mb * 2**20):
            yield bucket
            bucket, size = [], 0
        bucket.append(tensor)
        size += tensor.nbytes
    if bucket:
        yield bucket


def _exchange(tensors: list[Tensor], collective: Callable[[Array], None]) -> None:
    """Packs the tensors into one array on the host, lets `collective` overwrite it, and unpacks it."""
    with no_grad():
        packed = widened(cat([tensor.flatten().cpu() for tensor in tensors]))
        values = packed.numpy()
        for start in range(0, len(values), _LONGEST_MESSAGE):
            collective(values[start : start + _LONGEST_MESSAGE])
        start = 0
        for tensor in tensors:
            tensor.copy_(packed[start : start + tensor.numel()].view(tensor.shape))
            start += tensor.numel()
