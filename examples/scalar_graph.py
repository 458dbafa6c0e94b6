"""Finds the minimum of Rosenbrock's function, (1 - x)² + 100 (y - x²)², on a graph that is built once."""

from lightgrad.scalar import AutogradGraph

LEARNING_RATE = 1e-3
MOMENTUM = 0.9

graph = AutogradGraph()
x, y = graph.input(-1.2), graph.input(1.0)
slope = graph.pow(graph.sub(graph.constant(1.0), x), 2.0)
valley = graph.pow(graph.sub(y, graph.mul(x, x)), 2.0)
height = graph.add(slope, graph.mul(graph.constant(100.0), valley))

velocity = {x: 0.0, y: 0.0}
for _ in range(5000):
    graph.zero_grad()
    graph.backward(height)
    for node in (x, y):
        velocity[node] = MOMENTUM * velocity[node] - LEARNING_RATE * graph.grad(node)
        graph.set_value(node, graph.value(node) + velocity[node])
    graph.forward()

print(f"minimum {graph.value(height):.6f} at ({graph.value(x):.4f}, {graph.value(y):.4f})")
