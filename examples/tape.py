"""Reads a tape, walks it backward by hand, and records an op that was computed in NumPy."""

import numpy as np

import lightgrad
from lightgrad.autograd import ComputationGraph, GradFn, Gradients


class SoftplusBackward(GradFn):
    def __init__(self, x):
        self.slope = x.detach().sigmoid()

    def backward(self, grad_output):
        return [grad_output * self.slope]


lightgrad.manual_seed(0)
x, weight = lightgrad.randn(4, 3), lightgrad.randn(3, 2, requires_grad=True)

with ComputationGraph() as graph:
    loss = (x @ weight).exp().add(1).log().sum()

grads = Gradients()
grads.accumulate(loss.id, lightgrad.ones_like(loss))
for action in reversed(graph):
    print(action.name())
    action.backward(grads)

with ComputationGraph() as graph:
    hidden = x @ weight
    softplus = lightgrad.from_numpy(np.logaddexp(0, hidden.detach().numpy()))
    graph.register_tensor(softplus)
    graph.record(softplus.id, SoftplusBackward(hidden), [hidden.id])
graph.backward(softplus.id, lightgrad.ones_like(softplus))

print("walked by hand:", grads[weight.id], "recorded by hand:", graph.get_grad(weight.id), sep="\n")
assert lightgrad.allclose(grads[weight.id], graph.get_grad(weight.id), atol=1e-5)
