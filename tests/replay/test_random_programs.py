"""Random programs, with random changes between their calls, compiled against plain."""

import random

import numpy as np
import pytest

import lightgrad

from .twins import compare, replays

# Over `a`, `b` and `c`, which stand for values of one shape. Each keeps its result within a few units.
EXPRESSIONS = """
    (a + b) / 2; (a * b).tanh(); a.sin() * gain; a - b.mean(); a / (1 + b * b); lightgrad.where(a > b, c, -a)
    a.clamp(-0.5, settings["top"]); a * row; a * column; a.T.contiguous().T; a.flip(0); a.roll(1, 1)
    a.softmax(1); a * (b * c).sum().cos(); a - b.amax(0); (a @ square).tanh(); a + lightgrad.rand_like(a)
    a * array; a.double().cos().float(); lightgrad.cat([a[:1], b[1:]]); a[order]; F.dropout(a, 0.25) / 2
    F.pad(a, (1, 1))[:, 2:] / 2 + b / 2; a if b[0, 0] > 0 else c; a.detach() * state; a.sort(1).values
""".replace("\n", ";").split(";")
STATEMENTS = ["state.mul_(0.5).add_(a.detach().tanh())", "a = a * 1; a[:, 1:] += b[:, :-1].sin()"]


def source(rng):
    names, lines = ["x", "y", "weight"], []
    for number in range(rng.randint(2, 12)):
        lines.append(f"a, b, c = {', '.join(rng.choices(names, k=3))}")
        if rng.random() < 0.15:
            lines.append(rng.choice(STATEMENTS).replace("state.mul_", "written.mul_") + f"; v{number} = a")
        else:
            lines.append(f"v{number} = {rng.choice([text.strip() for text in EXPRESSIONS if text.strip()])}")
        names += [f"v{number}"] * 3
    last, other = names[-1], rng.choice(names)
    lines += rng.choice(
        [
            [f"return {last} * weight, {other}.detach()"],
            [f"({last} * weight).mean().backward()", f"return {other}.detach()"],
            [f"return lightgrad.autograd.grad(({last} * {other} * weight).sum(), weight)"],
        ]
    )
    return "def function(x, y):\n    " + "\n    ".join(lines)


def program_of(seed):
    def program(compile):
        rng = random.Random(seed)
        rows, columns = rng.choice([(3, 4), (5, 16), (70, 37), (2, 5000)])

        def new(*shape):
            return lightgrad.randn(*shape or (rows, columns))

        world = {"__name__": "made_up", "lightgrad": lightgrad, "F": lightgrad.nn.functional, "gain": 0.5}
        world |= {"settings": {"top": 1.0}, "array": np.ones(1, np.float32), "state": new(), "written": new()}
        world |= {"row": new(columns), "column": new(rows, 1), "order": lightgrad.randperm(rows)}
        world |= {"weight": new().requires_grad_(), "square": new(1, 1).expand(columns, columns) / columns}
        exec(source(rng).replace("(a @ square)", "(a @ square)" if columns < 100 else "a"), world)
        function = compile(world["function"])
        changes = [
            lambda: world.update(gain=rng.random()),
            lambda: world["settings"].update(top=rng.random()),
            lambda: world["array"].fill(rng.random()),
            lambda: world["row"].neg_(),
            lambda: world.update(state=new()),
            lambda: world.update(state=world["written"].clone(), column=new(1)),
            lambda: world.update(weight=new().requires_grad_()),
            lambda: setattr(world["weight"], "grad", None),
        ]
        for turn in range(14):
            x = new()
            result = function(x, x if turn == 12 else new())
            if isinstance(result, tuple) and result[0].requires_grad:
                result[0].mean().backward()
            yield result, world["weight"], world["written"]
            if turn >= 4 and rng.random() < 0.4:
                rng.choice(changes)()

    return program


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs_give_the_plain_results(first):
    counts = []
    for seed in range(first, first + 30):
        try:
            counts += map(replays, compare(program_of(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert sum(map(bool, counts)) >= 20
