"""Draws a small model's graph into graph.dot, profiles its training step, and hunts down a NaN."""

from pathlib import Path

import lightgrad
from lightgrad import nn
from lightgrad.autograd import detect_anomaly, to_dot
from lightgrad.errors import AutogradError

lightgrad.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
x, labels = lightgrad.randn(32, 64), lightgrad.randint(10, (32,))

loss = nn.functional.cross_entropy(model(x), labels)
Path("graph.dot").write_text(to_dot(loss, {**dict(model.named_parameters()), "loss": loss}))
print("wrote graph.dot; render it with: dot -Tsvg graph.dot -o graph.svg\n")

with lightgrad.profile() as measured:
    for _ in range(100):
        nn.functional.cross_entropy(model(x), labels).backward()
print(measured, end="\n\n")

try:
    with detect_anomaly():
        out = model(x)
        distance = (out - out.detach()).square().sum().sqrt()
        distance.backward()
except AutogradError as error:
    print(error)
