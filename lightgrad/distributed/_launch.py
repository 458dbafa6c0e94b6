"""What the environment says about how this process was started."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Sequence
from typing import NamedTuple

from lightgrad.errors import ArgumentError, UnsupportedError

_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")  # MPICH's kin; Open MPI; MVAPICH
_MPI_VARIABLES = (*_MPI_SIZES, "PMIX_RANK", "PMI_RANK", "PALS_RANKID")
_OTHER_SIZES = ("WORLD_SIZE", "HOROVOD_SIZE")  # torchrun, and with it accelerate and DeepSpeed; horovodrun
_SWITCH = "LIGHTGRAD_DISTRIBUTED"
_OR_ALONE = f", or set {_SWITCH}=0 to run each process on its own"
# A rank's number, their count, and the same two within its host.
_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_PLACES = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)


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


def is_launched() -> bool:
    scheduled = _scheduled()
    return any(map(os.environ.get, _MPI_VARIABLES)) or bool(scheduled and scheduled.processes > 1)


def refuse_other_launchers(size: int) -> None:
    """Each of their processes would be rank 0, and train on everything by itself."""
    if (started := _started(_OTHER_SIZES)) and started.processes > size:
        raise UnsupportedError(
            f"{started} by a launcher such as torchrun, which does not connect them through MPI: "
            f"use mpiexec -n {started.processes}{_OR_ALONE}"
        )


def check_connected() -> None:
    """A rank's child has its variables, but not its socket. MPICH would end the process on finding that."""
    if "PMI_FD" in os.environ and "mpi4py.MPI" not in sys.modules:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode) and not _is_child():
                return
        raise ArgumentError(
            "this process was started by an MPI rank, and cannot join the ranks: "
            f"start it with mpiexec itself{_OR_ALONE}"
        )


def of_parent_rank(variable: str) -> int | None:
    """A loader's spawned worker cannot join the ranks, but may ask which of them it works for."""
    if not _is_child() or is_switched_off():
        return None
    found = _started([variable, variable.replace("PMI", "OMPI_COMM_WORLD")])
    return None if found is None else found.processes


def _is_child() -> bool:
    processes = sys.modules.get("multiprocessing")
    return bool(processes and processes.parent_process())


def is_switched_off() -> bool:
    return os.environ.get(_SWITCH) == "0"


def check_size(size: int) -> None:
    """That MPI has connected all the processes that were started."""
    started = _started(_MPI_SIZES) or _scheduled()
    if started and started.processes > size == 1:
        raise ArgumentError(
            f"{started}, but MPI sees one: use the mpiexec of the MPI library that mpi4py loads, "
            f"or srun with its --mpi option{_OR_ALONE}"
        )


def export_place() -> None:
    """Gives a rank of mpiexec or srun the variables that scripts written for torchrun read."""
    for names in () if is_switched_off() else _PLACES:
        values = dict(zip(_TORCHRUN, map(os.environ.get, names), strict=True))
        if values["RANK"] and values["WORLD_SIZE"] and (names[0] != "SLURM_PROCID" or is_launched()):
            for name, value in (values | {"MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}).items():
                if value:
                    os.environ.setdefault(name, value)
