"""Finds the shape of a hanging chain by Newton's method, from a function that gives only its energy."""

import numpy as np

import lightgrad
from lightgrad.func import hessian, value_and_grad

STEPS = 20
ENDS = np.full(1, np.cosh(0.5))


def energy(inner_heights):
    heights = lightgrad.cat([lightgrad.tensor(ENDS), inner_heights, lightgrad.tensor(ENDS)])
    lengths = ((heights[1:] - heights[:-1]) ** 2 + STEPS**-2).sqrt()
    return (lengths * (heights[1:] + heights[:-1]) / 2).sum()


heights = np.full(STEPS - 1, ENDS[0])
for step in range(5):
    value, gradient = value_and_grad(energy)(heights)
    print(f"step {step}: energy {value:.9f}, largest slope {abs(gradient).max():.1e}")
    heights -= np.linalg.solve(hessian(energy)(heights), gradient)

error = abs(heights - np.cosh(np.linspace(-0.5, 0.5, STEPS + 1)[1:-1])).max()
print(f"the chain is within {error:.1e} of the catenary")
assert error < 1e-3
