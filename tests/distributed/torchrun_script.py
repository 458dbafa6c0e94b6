"""A script as written for torchrun, which runs on two ranks under both libraries, and saves all it sees."""

import contextlib
import copy
import datetime
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data.distributed import DistributedSampler

folder, rank, seen = sys.argv[1], int(os.environ["RANK"]), {}
size, is_local = int(os.environ["WORLD_SIZE"]), os.environ["LOCAL_RANK"] == str(rank)
assert is_local and not dist.is_initialized()
dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(seconds=100), size, rank)
assert dist.is_initialized() and dist.get_rank(dist.group.WORLD) == rank
random = np.random.default_rng(rank)


def drawn(*shape):
    return torch.tensor(random.normal(size=shape))


def note(name, *values):
    seen.update(
        {f"{name} {i}": np.array(x.tolist() if torch.is_tensor(x) else x) for i, x in enumerate(values)}
    )


for name in ("SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
    values = [(drawn(5) * 9).long(), drawn(4) > 0, *([] if name[0] == "B" else [drawn(2, 3)])]
    for x in values:
        dist.all_reduce(x, getattr(dist.ReduceOp, name), async_op=True).wait()
    note(name, *values)
dist.reduce(x := drawn(3), 1)
dist.broadcast(y := drawn(3), 1)
dist.all_gather(parts := [drawn(2), drawn(2)], drawn(2))
dist.all_gather_into_tensor(whole := drawn(4, 3), drawn(2, 3))
dist.gather(drawn(2), gathered := [drawn(2), drawn(2)] if rank else [], dst=1)
dist.scatter(share := drawn(2), None if rank else [drawn(2), drawn(2)])
note("tensors", x * rank, y, *parts, whole, *gathered, share)

dist.all_gather_object(objects := [None, None], "a" * (rank + 1))
dist.broadcast_object_list(told := [rank, drawn(1)], src=1)
dist.gather_object(rank + 5, collected := None if rank else [None, None])
note("objects", objects, *told, collected or 0)

x = drawn(3)  # reduce leaves it unspecified, except on its target
received, sent = drawn(50_000), drawn(50_000)  # too large for MPI to send before there is a receiver
works = [dist.irecv(received, 1 - rank, tag=3), dist.isend(sent, 1 - rank, tag=3)]
for work in works:
    work.wait()
note("messages", received, dist.recv(x) if rank else dist.send(x, 1) or 0, x)

last, both = dist.new_group([1]), dist.new_group([0, 1])
dist.all_reduce(x, group=both)
if rank:
    dist.broadcast(x, 1, last)
note("groups", x, dist.get_rank(last), dist.get_world_size(last), dist.get_backend())
note(
    "sampler", *(list(DistributedSampler(range(5), shuffle=False, drop_last=drop)) for drop in (True, False))
)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh())
        self.sometimes, self.never = nn.Linear(4, 4), nn.Linear(1, 1)
        self.register_buffer("scale", drawn(4))
        for parameter in self.double().parameters():
            parameter.data = drawn(*parameter.shape)

    def forward(self, x, long):
        x = self.body(x) * self.scale
        return {"loss": (self.sometimes(x) if long else x).square().mean()}


model = DistributedDataParallel(Model(), find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for step in range(6):
    with contextlib.nullcontext() if step % 3 else model.no_sync():
        model(drawn(5, 3), long=(step + rank) % 4 == 1)["loss"].backward()
    note(f"gradients {step}", *(0 if x.grad is None else x.grad for x in model.parameters()))
    if step % 3:
        optimizer.step()
        optimizer.zero_grad()
    note(f"state {step}", list(model.state_dict()), *model.state_dict().values())
twin = copy.deepcopy(model)
twin(drawn(5, 3), long=True)["loss"].backward()
note("copy", twin.module.sometimes.weight.grad)

dist.barrier()
dist.destroy_process_group()
assert not dist.is_initialized()
np.savez(f"{folder}/{rank}.npz", **seen)
