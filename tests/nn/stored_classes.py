"""The user's classes in `version_0_1.pickle`, and what that file holds. Version 0.1 ran `contents`."""

import lightgrad as lg
from lightgrad import nn


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False))
        self.body[2].weight = self.body[0].weight
        self.shifts = nn.ParameterList([lg.ones(2), lg.full((2,), 2.0)])
        self.register_buffer("scale", lg.tensor(3.0), persistent=False)
        self.handle = self.register_forward_hook(self.negated)
        self.body.register_forward_pre_hook(doubled, with_kwargs=True)

    def negated(self, module, args, output):
        return -output

    def forward(self, x):
        return self.body(x) * self.scale + sum(self.shifts)


class OwnSetState(nn.Linear):
    def __setstate__(self, state):
        vars(self).update(state)


def doubled(module, args, kwargs):
    return (2 * args[0],), kwargs


def train(model, optimizer, scheduler, loader):
    losses = []
    for (x,) in loader:
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses


def contents():
    lg.manual_seed(0)
    model, schedules = Scaled(), lg.optim.lr_scheduler
    optimizer = lg.optim.AdamW(model.parameters(), lr=0.1)
    stages = [schedules.LinearLR(optimizer, total_iters=3), schedules.MultiStepLR(optimizer, [1], 0.5)]
    loader = lg.utils.data.DataLoader(lg.utils.data.TensorDataset(lg.randn(12, 2)), 4)
    run = model, optimizer, schedules.SequentialLR(optimizer, stages, [4]), loader
    train(*run)
    return {"handle first": model.handle, "run": run, "layer": OwnSetState(2, 1)}
