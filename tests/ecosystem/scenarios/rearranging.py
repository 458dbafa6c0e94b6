import einops
from einops.layers.torch import EinMix, Rearrange, Reduce
from torch import nn

from tests.ecosystem.recording import draws, fill, record, record_training

x = draws(2, 3, 4, 6)
record("rearrange", einops.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2))
record("repeat", einops.repeat(x, "b c h w -> b (c 2) h w n", n=2))
for kind in ("min", "max", "sum", "mean", "prod"):
    record(kind, einops.reduce(x, "b c h (w 2) -> c w", kind))
record("einsum", einops.einsum(x, x, "b c i d, b c j d -> b i j"))
packed, shapes = einops.pack([x, x[:, 0]], "b * w")
record("unpacked", einops.unpack(packed, shapes, "b * w")[1])

model = nn.Sequential(
    Rearrange("b c h w -> b (h w) c"),
    EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=3, d=5),
    Reduce("b t d -> b d", "max"),
)
record_training(fill(model, 1), lambda model: model(x).square().mean(), lr=0.1)
