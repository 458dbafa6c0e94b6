"""Recurrent and convolutional models that predict the next token."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


class RecurrentLM(nn.Module):
    def __init__(self, kind, vocabulary, embedding, hidden, layers):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, embedding)
        self.rnn = kind(embedding, hidden, num_layers=layers, batch_first=True)
        self.head = nn.Linear(hidden, vocabulary)

    def forward(self, tokens):
        states, _ = self.rnn(self.embedding(tokens))
        return self.head(states)


def language_model(model, vocabulary, batch, length):
    def loss(tokens):
        return F.cross_entropy(model(tokens[:, :-1]).reshape(-1, vocabulary), tokens[:, 1:].reshape(-1))

    def tokens(rng):
        return (rng.integers(vocabulary, size=(batch, length + 1)),)

    return Program(model, loss, tokens, max_grad_norm=1.0)


def lstm(batch=32, length=50, vocabulary=100, embedding=128, hidden=256, layers=2):
    """Of characters."""
    model = RecurrentLM(nn.LSTM, vocabulary, embedding, hidden, layers)
    return language_model(model, vocabulary, batch, length)


def gru(batch=32, length=35, vocabulary=2000, embedding=128, hidden=128, layers=1):
    """Of words."""
    model = RecurrentLM(nn.GRU, vocabulary, embedding, hidden, layers)
    return language_model(model, vocabulary, batch, length)


class GatedBlock(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        self.past = 2 * dilation
        self.norm = nn.GroupNorm(4, channels)
        self.conv = nn.Conv1d(channels, 2 * channels, 3, dilation=dilation)
        self.mix = nn.Conv1d(channels, channels, 1)

    def forward(self, x):
        signal, gate = self.conv(F.pad(self.norm(x), (self.past, 0))).chunk(2, dim=1)
        return x + self.mix(torch.tanh(signal) * torch.sigmoid(gate))


def dilated(batch=8, length=1024, channels=32, layers=8, levels=64):
    """A WaveNet, which gives the next sample one of `levels` values."""
    blocks = [GatedBlock(channels, 2**layer) for layer in range(layers)]
    model = nn.Sequential(nn.Conv1d(1, channels, 1), *blocks, nn.ReLU(), nn.Conv1d(channels, levels, 1))

    def sounds(rng):
        return rng.normal(size=(batch, 1, length)), rng.integers(levels, size=(batch, length))

    return Program(model, lambda x, y: F.cross_entropy(model(x), y), sounds)
