"""Models that mostly look rows up, and add to them."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


class GraphLayer(nn.Module):
    """A node's own features, and the mean of its neighbours'."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.own, self.neighbours = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)

    def forward(self, x, source, target, degree):
        total = torch.zeros_like(x).index_add(0, target, x[source])
        return self.own(x) + self.neighbours(total / degree.unsqueeze(1))


def graph_network(nodes=5000, edges=40_000, width=64, classes=7):
    model = nn.ModuleList([GraphLayer(width, width), GraphLayer(width, width), GraphLayer(width, classes)])

    def loss(x, source, target, labels, labelled):
        degree = torch.zeros(nodes).index_add_(0, target, torch.ones(edges)).clamp(min=1)
        for layer in model[:-1]:
            x = F.relu(layer(x, source, target, degree))
        logits = model[-1](x, source, target, degree)
        return F.cross_entropy(logits[labelled], labels[labelled])

    def graph(rng):
        features, ends = rng.normal(size=(nodes, width)), rng.integers(nodes, size=(2, edges))
        return features, *ends, rng.integers(classes, size=nodes), rng.random(nodes) < 0.3

    return Program(model, loss, graph)


class Factorisation(nn.Module):
    def __init__(self, users, items, rank):
        super().__init__()
        self.users, self.items = nn.Embedding(users, rank), nn.Embedding(items, rank)
        self.user_bias, self.item_bias = nn.Embedding(users, 1), nn.Embedding(items, 1)
        for table in self.parameters():
            nn.init.normal_(table, std=0.1)

    def forward(self, user, item):
        affinity = (self.users(user) * self.items(item)).sum(dim=1)
        return affinity + self.user_bias(user).squeeze(1) + self.item_bias(item).squeeze(1)


def factorisation(batch=2048, users=6000, items=4000, rank=64):
    """Of about the size of MovieLens 1M."""
    model = Factorisation(users, items, rank)

    def ratings(rng):
        return rng.integers(users, size=batch), rng.integers(items, size=batch), rng.normal(size=batch)

    return Program(model, lambda user, item, rating: F.mse_loss(model(user, item), rating), ratings)
