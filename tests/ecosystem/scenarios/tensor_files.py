import torch
from safetensors import safe_open
from safetensors.torch import load, load_file, load_model, save, save_file, save_model

from tests.ecosystem.recording import UNDER_LIGHTGRAD, draws, fill, record

DTYPES = "bool uint8 int8 int16 int32 int64 bfloat16 float16 float32 float64 complex64"
tensors = {name: (draws(3, 4).abs() * 9).to(getattr(torch, name)) for name in DTYPES.split()}
tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "part": draws(4, 2)[1:3]}
record("bytes", save(tensors))


def tied():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


if UNDER_LIGHTGRAD:
    save_file(tensors, "all.safetensors", {"made": "here"})
    save_model(fill(tied()), "tied.safetensors")
for way, loaded in {"file": load_file("all.safetensors"), "bytes": load(save(tensors))}.items():
    record(f"from {way}", {name: (str(x.dtype), tuple(x.shape), x.tolist()) for name, x in loaded.items()})
with safe_open("all.safetensors", "pt") as file:
    record("slice", file.get_slice("float32")[1:, :2])
load_model(model := tied(), "tied.safetensors")
record("tied", model(torch.arange(5)))
