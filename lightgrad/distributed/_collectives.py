"""Exchanging tensors, in place and unseen by autograd. `src` and `dst` number the ranks of the world."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lightgrad._core.ops.slicing import cat
from lightgrad.autograd.grad_mode import no_grad
from lightgrad.distributed._groups import ProcessGroup, members, mpi
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from lightgrad.ops.basics import expect_tensor, widened
from lightgrad.ops.creation import zeros_like
from lightgrad.tensor import Array, Tensor

_LONGEST_MESSAGE = 1 << 27  # elements; MPI before version 4 counts in 32 bits
_BUCKET_MB = 25
_unfinished: list[Any] = []  # requests, which keep their memory for MPI though the caller drops the Work


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's members have a class of their own


class Work:
    """What `async_op` returns. A collective is complete by then; only `isend` and `irecv` go on."""

    def __init__(self, finish: Callable[[], object] | None = None, request: Any = None) -> None:
        self._finish, self._request = finish, request

    def wait(self) -> bool:
        finish, self._finish = self._finish, None
        if finish:
            finish()
        return True

    def is_completed(self) -> bool:
        return (not self._finish or self._request.Get_status()) and self.wait()


def _done(async_op: bool) -> Any:
    return Work() if async_op else None


def _place(op: str, group: ProcessGroup, rank: int | None, group_rank: int | None = None) -> int:
    """A rank's number within the group. The first is the default."""
    if group_rank is not None and rank is None and group_rank in range(group.size()):
        return group_rank
    if group_rank is not None or (rank or 0) not in group.ranks:
        raise ArgumentError(f"{op}: needs one of the {group.size()} ranks, got {rank or group_rank or 0!r}")
    return group.ranks.index(rank or 0)


def barrier(group: Any = None, async_op: bool = False, device_ids: object = None) -> Any:
    """Waits for all ranks."""
    if found := members(group):
        found.agree("barrier")
    return _done(async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: Any = None
) -> Any:
    """Overwrites the tensor with its values on rank `src`."""
    if found := members(group):
        root = _place("broadcast", found, src, group_src)
        broadcast_all("broadcast", [expect_tensor("broadcast", tensor)], root, found)
    return _done(async_op)


def broadcast_parameters(module: Any, src: int = 0) -> None:
    """Overwrites the module's parameters and buffers with those of rank `src`."""
    if found := members(None):
        root = _place("broadcast_parameters", found, src)
        broadcast_all("broadcast_parameters", [*module.parameters(), *module.buffers()], root, found)


def broadcast_all(caller: str, tensors: list[Tensor], root: int, group: ProcessGroup) -> None:
    group.agree(f"{caller} from rank {group.ranks[root]}", tensors)
    for bucket in _buckets(tensors, _BUCKET_MB) if group.comm else ():
        _exchange(bucket, lambda values: group.comm.Bcast(values.view(np.uint8), root))


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Any:
    """Overwrites the tensor with its sum, or another reduction, over the ranks."""
    dtype, op = expect_tensor("all_reduce", tensor).dtype, ReduceOp(op)
    is_integer = not (dtype.is_floating_point or dtype.is_complex)
    if op is ReduceOp.AVG if is_integer else op.name.startswith("B"):
        raise DTypeError(f"all_reduce: {op} does not apply to {dtype}")
    if (found := members(group)) and found.comm:
        found.agree(f"all_reduce{'' if op is ReduceOp.SUM else f' by {op.name}'}", [tensor])
        _exchange([tensor], lambda values: _combine(found, values, op))
    return _done(async_op)


def _combine(group: ProcessGroup, values: Array, op: ReduceOp) -> None:
    name = {"AVG": "SUM", "PRODUCT": "PROD"}.get(op.name, op.name)
    if values.dtype == np.bool_:
        values, name = values.view(np.uint8), "MAX" if name == "SUM" else name
    group.comm.Allreduce(mpi().IN_PLACE, values, getattr(mpi(), name))
    if op is ReduceOp.AVG:
        values /= group.size()


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Any:
    """`all_reduce`, but only the tensor on rank `dst` changes."""
    if found := members(group):
        is_target = _place("reduce", found, dst) == found.rank()
        all_reduce(tensor if is_target else expect_tensor("reduce", tensor).detach().clone(), op, found)
    return _done(async_op)


def all_reduce_gradients(
    parameters: Iterable[Tensor],
    *,
    average: bool = True,
    bucket_cap_mb: float = _BUCKET_MB,
    group: Any = None,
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
    if not ((found := members(group)) and found.comm):
        return
    found.agree(f"all_reduce_gradients({average}, {bucket_cap_mb:g})", distinct)
    holders = np.array([parameter.grad is not None for parameter in distinct], np.int64)
    _combine(found, holders, ReduceOp.SUM)
    for parameter, count in zip(distinct, holders, strict=True):
        if count and parameter.grad is None:
            parameter.grad = zeros_like(parameter)
    gradients = [parameter.grad for parameter in distinct if parameter.grad is not None]
    for bucket in _buckets(gradients, bucket_cap_mb):
        _exchange(bucket, lambda values: _combine(found, values, ReduceOp.AVG if average else ReduceOp.SUM))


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


def _gathered(op: str, value: Any, group: ProcessGroup, root: int | None = None) -> Any:
    """The list of all ranks' values: on every rank, or only on `root`."""
    is_tensor = not op.endswith("object")
    group.agree(op if root is None else f"{op} to {root}", [expect_tensor(op, value)] if is_tensor else [])
    value = value.detach().to("cpu", copy=True) if is_tensor else value
    if not group.comm:
        return [value]
    return group.comm.allgather(value) if root is None else group.comm.gather(value, root)


def _one_each(op: str, items: Any, group: ProcessGroup) -> Any:
    if not isinstance(items, Sequence) or len(items) != group.size():
        raise ArgumentError(f"{op}: needs a list with an item for each of the {group.size()} ranks")
    return items


def _write(op: str, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        if (expect_tensor(op, target).numel(), target.dtype) != (source.numel(), source.dtype):
            raise ShapeError(
                f"{op}: {source.numel()} elements of {source.dtype} do not fit "
                f"a tensor of {target.numel()} of {target.dtype}"
            )
        with no_grad():
            target.copy_(source.reshape(target.shape))


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Any:
    """Overwrites item i of the list with rank i's tensor."""
    if found := members(group):
        _write(
            "all_gather", _one_each("all_gather", tensor_list, found), _gathered("all_gather", tensor, found)
        )
    return _done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    """Overwrites the output with the ranks' tensors, one after another."""
    if found := members(group):
        parts = _gathered(op := "all_gather_into_tensor", input_tensor, found)
        _write(op, [output_tensor], [cat([part.flatten() for part in parts])])
    return _done(async_op)


all_gather_single = all_gather_into_tensor


def gather(
    tensor: Tensor, gather_list: Any = None, dst: int | None = None, group: Any = None, async_op: bool = False
) -> Any:
    """`all_gather`, but only rank `dst` has a list."""
    if (found := members(group)) and (
        parts := _gathered("gather", tensor, found, _place("gather", found, dst))
    ):
        _write("gather", _one_each("gather", gather_list, found), parts)
    return _done(async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Any = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """Overwrites rank i's tensor with item i of the list on rank `src`."""
    if found := members(group):
        root, parts = _place("scatter", found, src), []
        if root == found.rank():
            parts = [
                expect_tensor("scatter", x).detach().cpu() for x in _one_each("scatter", scatter_list, found)
            ]
        found.agree(f"scatter from {root}", [expect_tensor("scatter", tensor)])
        _write("scatter", [tensor], [found.comm.scatter(parts or None, root)] if found.comm else parts)
    return _done(async_op)


def all_gather_object(object_list: list[Any], obj: object, group: Any = None) -> None:
    """Sets item i of the list to rank i's object, which is pickled."""
    if found := members(group):
        _one_each("all_gather_object", object_list, found)[:] = _gathered("all_gather_object", obj, found)


def gather_object(
    obj: object, object_gather_list: Any = None, dst: int | None = None, group: Any = None
) -> None:
    op = "gather_object"
    if (found := members(group)) and (objects := _gathered(op, obj, found, _place(op, found, dst))):
        _one_each(op, object_gather_list, found)[:] = objects


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: object = None
) -> None:
    """Sets the list's items to those on rank `src`, which are pickled."""
    if found := members(group):
        root = _place("broadcast_object_list", found, src)
        found.agree(f"broadcast_object_list of {len(object_list)} from {root}")
        objects = found.comm and found.comm.bcast(object_list if root == found.rank() else None, root)
        if root != found.rank():
            object_list[:] = objects


def _peer(op: str, group: ProcessGroup, rank: int | None) -> int:
    if not group.comm or rank == group.ranks[group.rank()]:
        raise ArgumentError(f"{op}: a rank cannot send to itself")
    return mpi().ANY_SOURCE if rank is None and op == "recv" else _place(op, group, rank)


def _bytes_of(values: Tensor) -> Array:
    return values.numpy().reshape(-1).view(np.uint8)


def _keep(request: Any) -> None:
    _unfinished[:] = [*(other for other in _unfinished if not other.Get_status()), request]


def isend(tensor: Tensor, dst: int, group: Any = None, tag: int = 0) -> Work:
    if not (found := members(group)):
        return Work()
    peer = _peer("send", found, dst)
    values = expect_tensor("send", tensor).detach().cpu().flatten().clone()
    request = found.comm.Isend(_bytes_of(values), peer, tag)
    _keep(request)
    return Work(lambda: found.wait("send", request, [dst]), request)


def _receiving(
    tensor: Tensor, src: int | None, group: ProcessGroup, tag: int
) -> tuple[Callable[[], int], Any]:
    peer = _peer("recv", group, src)
    values = expect_tensor("recv", tensor).new_empty(tensor.shape, device="cpu")
    request, status = group.comm.Irecv(_bytes_of(values), peer, tag), mpi().Status()
    _keep(request)

    def finish() -> int:
        group.wait("recv", request, [src] if src is not None else group.ranks * (group.size() == 2), status)
        if status.Get_count() != values.nbytes:
            raise ShapeError(f"recv: got {status.Get_count()} bytes for a tensor of {values.nbytes}")
        _write("recv", [tensor], [values])
        return group.ranks[int(status.Get_source())]

    return finish, request


def irecv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0) -> Work:
    return Work(*_receiving(tensor, src, found, tag)) if (found := members(group)) else Work()


def send(tensor: Tensor, dst: int, group: Any = None, tag: int = 0) -> None:
    isend(tensor, dst, group, tag).wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0) -> int:
    """Overwrites the tensor with one that `src`, or any rank, sends. Returns the sender's rank."""
    return _receiving(tensor, src, found, tag)[0]() if (found := members(group)) else -1
