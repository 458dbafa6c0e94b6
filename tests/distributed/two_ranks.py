"""Checks the collectives. test_distributed.py runs it under `mpiexec -n 2`."""

import lightgrad as lg
from lightgrad import distributed, nn

threads_alone = lg.get_num_threads()
rank = distributed.get_rank()
assert distributed.get_world_size() == 2
assert lg.get_num_threads() == max(1, threads_alone // 2)
distributed._collectives._LONGEST_MESSAGE = 7  # so that tensors span messages

for dtype in (
    lg.float32,
    lg.float64,
    lg.bfloat16,
    lg.float16,
    lg.int64,
    lg.int32,
    lg.int16,
    lg.int8,
    lg.uint8,
):
    whole = (lg.arange(24).reshape(4, 6) * (rank + 1)).to(dtype)
    distributed.all_reduce(whole.T[::2])
    expected = [[x * (rank + 1 if x % 2 else 3) for x in range(row, row + 6)] for row in range(0, 24, 6)]
    assert whole.tolist() == expected
distributed.all_reduce(lg.empty(0))


def model(seed):
    lg.manual_seed(seed)
    layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    layers.register_buffer("flags", lg.tensor([seed == 0, seed == 1]))
    return layers


ours, reference = model(rank), model(1)
distributed.broadcast_parameters(ours, src=1)
assert all(lg.equal(value, reference.state_dict()[name]) for name, value in ours.state_dict().items())

x = lg.randn(6, 4)
reference(x).square().mean().backward()
for cap in (1e-9, 1e-4, 25):  # a bucket for each tensor, for some, and for all
    ours.zero_grad()
    ours(x[rank::2]).square().mean().backward()
    distributed.all_reduce_gradients(ours.parameters(), bucket_cap_mb=cap)
    for parameter, whole_batch in zip(ours.parameters(), reference.parameters(), strict=True):
        assert lg.allclose(parameter.grad, whole_batch.grad, atol=1e-6)

on_one, on_none = (nn.Parameter(lg.ones(2)) for _ in range(2))
narrow = nn.Parameter(lg.ones(2, dtype=lg.bfloat16))
narrow.grad = lg.full_like(narrow, rank + 1)
if rank:
    on_one.grad = lg.tensor([4.0, 6.0])
distributed.all_reduce_gradients([on_one, narrow, on_none, narrow], average=False)
assert (on_one.grad.tolist(), narrow.grad.tolist(), on_none.grad) == ([4, 6], [3, 3], None)

half = nn.Parameter(lg.ones(2, dtype=lg.float16))
half.grad = lg.full_like(half, 60_000)  # the sum is beyond float16, and the mean is not
distributed.all_reduce_gradients([half])
assert (half.grad.dtype, half.grad.tolist()) == (lg.float16, [60_000, 60_000])
print("passed")
