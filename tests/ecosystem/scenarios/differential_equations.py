"""torchdiffeq: a neural ODE under several solvers, with and without the adjoint method, and an event."""

import torch
from torchdiffeq import odeint, odeint_adjoint, odeint_event

from tests.ecosystem.recording import draws, fill, record


class Field(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))

    def forward(self, t, y):
        return self.net(y) * t.cos()


def solve(name, solver, dtype, tolerance, **options):
    field = fill(Field(), 0.4).to(dtype)
    start, times = draws(5, 2).to(dtype).requires_grad_(), torch.linspace(0, 2, 4, dtype=dtype)
    path = solver(field, start, times, **options)
    path.square().mean().backward()
    record(f"{name}: path", path, tolerance)
    gradients = [x.grad.flatten() for x in (start, *field.parameters())]
    record(f"{name}: gradient", torch.cat(gradients), tolerance)


solve("default", odeint, torch.float32, 1e-4)
solve("adjoint", odeint_adjoint, torch.float32, 1e-4)
for method in ("dopri5", "bosh3", "adaptive_heun", "rk4"):
    solve(method, odeint, torch.float64, 1e-8, method=method, rtol=1e-3)
solve("seminorm", odeint_adjoint, torch.float64, 1e-8, adjoint_options={"norm": "seminorm"})


class Fall(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gravity = torch.nn.Parameter(torch.tensor([9.8], dtype=torch.float64))

    def forward(self, t, state):
        return state[1], -self.gravity


for solver in (odeint, odeint_adjoint):
    fall, height = Fall(), torch.tensor([10.0], dtype=torch.float64, requires_grad=True)
    state, start = (height, torch.zeros_like(height)), torch.tensor(0.0, dtype=torch.float64)
    landing, _ = odeint_event(fall, state, start, event_fn=lambda t, y: y[0], odeint_interface=solver)
    record(f"{solver.__name__}: landing", landing, 1e-8)
    record(
        f"{solver.__name__}: slopes", torch.cat(torch.autograd.grad(landing, (height, fall.gravity))), 1e-7
    )
