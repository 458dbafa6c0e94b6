"""Data-parallel training on MPI. Without a launcher such as mpiexec there is one rank, and MPI is not needed.

    distributed.broadcast_parameters(model)
    for x, y in this_ranks_batches:
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        distributed.all_reduce_gradients(model.parameters())
        optimizer.step()

Every rank must make the same calls in the same order. Tensors on a GPU go through host memory.
"""

import importlib.util

from lightgrad.distributed._collectives import (
    ReduceOp,
    Work,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_gather_single,
    all_reduce,
    all_reduce_gradients,
    barrier,
    broadcast,
    broadcast_object_list,
    broadcast_parameters,
    gather,
    gather_object,
    irecv,
    isend,
    recv,
    reduce,
    scatter,
    send,
)
from lightgrad.distributed._groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    abort,
    destroy_process_group,
    get_backend,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
)

__all__ = [
    "Backend",
    "GroupMember",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "abort",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_reduce_gradients",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "broadcast_parameters",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "isend",
    "new_group",
    "recv",
    "reduce",
    "scatter",
    "send",
]

group = GroupMember


def is_available() -> bool:
    return True


def is_mpi_available() -> bool:
    return importlib.util.find_spec("mpi4py") is not None


def is_nccl_available() -> bool:
    """The name is accepted as a backend, but tensors on a GPU go through host memory."""
    return False


is_gloo_available = is_available
