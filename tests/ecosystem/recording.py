"""What scenarios import. Both runs of one have the same working folder, and lightgrad's comes first."""

import atexit
import pickle
import sys
import zlib
from pathlib import Path

import numpy as np
import torch

UNDER_LIGHTGRAD = torch is sys.modules.get("lightgrad")
LIBRARY = "lightgrad" if UNDER_LIGHTGRAD else "torch"

_recorded = {}
atexit.register(lambda: Path(f"{LIBRARY}.pickle").write_bytes(pickle.dumps(_recorded)))


def record(name, value, tolerance=1e-4):
    """Floats must agree to `tolerance` times the largest of a tensor or array. All else must be equal."""
    assert name not in _recorded
    if isinstance(value, torch.Tensor):
        value = np.array(value.detach().numpy())
    _recorded[name] = np.array(value) if isinstance(value, float) else value, tolerance


def draws(*shape, seed=0):
    """Normal draws that are the same under both libraries, as those of a seed are not."""
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def fill(module, scale=0.05):
    """Gives the module's trainable parameters such draws."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                parameter.copy_(scale * draws(*parameter.shape, seed=zlib.crc32(name.encode())))
    return module


def record_training(model, loss_of, steps=3, lr=1e-4):
    """Records a sample of the first gradient, and AdamW's losses. Dropout is off."""
    model.eval()
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr), []
    for step in range(steps):
        optimizer.zero_grad()
        losses.append(loss_of(model))
        losses[-1].backward()
        if step == 0:
            gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
            record("gradient", torch.cat([g[:: len(g) // 1000 + 1] for g in gradients]), 1e-3)
        optimizer.step()
    record("losses", torch.stack(losses), 1e-3)


def record_saved(model, output_of, load=None):
    """Both libraries load the folder that lightgrad has saved, which must hold the model that it had."""
    if UNDER_LIGHTGRAD:
        model.save_pretrained("saved")
    with torch.no_grad():
        output = output_of((load or type(model).from_pretrained)("saved"))
        record("output of the saved model", output)
        if UNDER_LIGHTGRAD:
            torch.testing.assert_close(output, output_of(model))
