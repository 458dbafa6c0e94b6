"""Reinforcement learning."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


def tanh_network(inputs, hidden, outputs):
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, outputs)
    )


class ActorCritic(nn.Module):
    def __init__(self, observed, actions, hidden):
        super().__init__()
        self.actor, self.critic = tanh_network(observed, hidden, actions), tanh_network(observed, hidden, 1)
        self.log_std = nn.Parameter(torch.zeros(actions))

    def forward(self, state, action):
        deviation = (action - self.actor(state)) / self.log_std.exp()
        log_prob = (-0.5 * deviation**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)
        entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
        return log_prob, entropy, self.critic(state).squeeze(-1)


def ppo(batch=256, observed=17, actions=6, hidden=64, clip=0.2):
    """One minibatch of an update, for continuous actions."""
    model = ActorCritic(observed, actions, hidden)

    def loss(state, action, old_log_prob, advantage, returns):
        log_prob, entropy, value = model(state, action)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = torch.exp(log_prob - old_log_prob)
        gain = torch.min(ratio * advantage, torch.clamp(ratio, 1 - clip, 1 + clip) * advantage).mean()
        return 0.5 * F.mse_loss(value, returns) - gain - 0.01 * entropy

    def rollout(rng):
        state, action = rng.normal(size=(batch, observed)), rng.normal(size=(batch, actions))
        log_prob = -0.5 * (action**2 + math.log(2 * math.pi)).sum(-1)
        return state, action, log_prob, *rng.normal(size=(2, batch))

    return Program(model, loss, rollout, max_grad_norm=0.5)
