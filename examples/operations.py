"""Trains a model through a PairedOperation of its own, then decodes with RopeOp in place."""

import lightgrad
from lightgrad import nn, optim
from lightgrad.operations import BuildContext, PairedOperation, RopeOp


class Polar(PairedOperation):
    """(radius, angle) to (x, y)."""

    def forward(self, radius, angle, x, y):
        self.radius, self.cos, self.sin = radius, angle.cos(), angle.sin()
        x.copy_(radius * self.cos)
        y.copy_(radius * self.sin)

    def backward(self, grad_x, grad_y, grad_radius, grad_angle):
        grad_radius.copy_(grad_x * self.cos + grad_y * self.sin)
        grad_angle.copy_(self.radius * (grad_y * self.cos - grad_x * self.sin))


lightgrad.manual_seed(0)
time = lightgrad.linspace(0, 1, 64).unsqueeze(1)
spiral = (1 + time) * lightgrad.cat([(2 * time).cos(), (2 * time).sin()], 1)

layer, polar = nn.Linear(1, 2), Polar()
polar.build(BuildContext(input_shape=time.shape))
optimizer = optim.Adam(layer.parameters(), lr=0.05)
for _ in range(500):
    loss = nn.functional.mse_loss(lightgrad.cat(polar(*layer(time).chunk(2, 1)), 1), spiral)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"the spiral's squared error is {loss.item():.1e}")
assert loss.item() < 1e-4

q, k = lightgrad.randn(1, 12, 4, 16), lightgrad.randn(1, 12, 2, 16)
all_at_once = lightgrad.rope(q, k)
rope = RopeOp(head_dim=16, max_seq_len=128)
rope.build(BuildContext(input_shape=(1, 8, 4, 16)))
for start, stop in [(0, 8), (8, 9), (9, 10), (10, 11), (11, 12)]:  # a prompt, then one token at a time
    new_q, new_k = q[:, start:stop], k[:, start:stop]
    rope.forward(new_q, new_k, new_q, new_k, offset=start)
print(f"{rope.name} holds {rope.state_memory_size} bytes")
assert lightgrad.allclose(q, all_at_once[0]) and lightgrad.allclose(k, all_at_once[1])
