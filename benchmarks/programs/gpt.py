"""A transformer in the style of GPT-2, of characters."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


class Attention(nn.Module):
    def __init__(self, width, heads, length, fused, dropout):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("visible", torch.tril(torch.ones(length, length)))

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        if self.fused:
            dropped = self.dropout.p if self.training else 0.0
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=dropped, is_causal=True)
        else:
            scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
            scores = scores.masked_fill(self.visible[:length, :length] == 0, float("-inf"))
            y = self.dropout(F.softmax(scores, dim=-1)) @ v
        return self.dropout(self.out(y.transpose(1, 2).contiguous().view(batch, length, width)))


class Block(nn.Module):
    def __init__(self, width, heads, length, fused, dropout):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, length, fused, dropout)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(dropout)
        )

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self, vocabulary, layers, width, heads, length, fused, dropout):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.Sequential(*(Block(width, heads, length, fused, dropout) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens):
        x = self.dropout(self.tokens(tokens) + self.positions(torch.arange(tokens.size(1))))
        return self.head(self.norm(self.blocks(x)))


def gpt(batch=8, length=128, vocabulary=100, layers=4, width=128, heads=4, fused=True, dropout=0.0):
    model = GPT(vocabulary, layers, width, heads, length, fused, dropout)

    def loss(tokens):
        return F.cross_entropy(model(tokens[:, :-1]).view(-1, vocabulary), tokens[:, 1:].reshape(-1))

    def tokens(rng):
        return (rng.integers(vocabulary, size=(batch, length + 1)),)

    attention_flops = (7 if fused and not dropout else 12) * layers * batch * length**2 * width
    return Program(model, loss, tokens, draws=dropout > 0, other_flops=attention_flops)
