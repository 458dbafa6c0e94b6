"""Random programs of views, indexing and in-place writes, as source text that either library can run."""

import math
from dataclasses import dataclass

import lightgrad
from lightgrad.errors import ArgumentError

MOST_ELEMENTS = 64
MOST_AXES = 4


def apart(operand, target):
    """PyTorch refuses or garbles a write whose operand overlaps its target, so it gets a copy."""
    if isinstance(operand, lightgrad.Tensor | float):
        return operand
    shared = operand.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
    return operand.clone() if shared else operand


def execute(source, module, variables):
    exec(source, {"m": module, "F": module.nn.functional, "apart": apart}, variables)


@dataclass
class Program:
    shapes: list  # of the inputs x0, x1, ...
    source: str
    outputs: list
    stops_gradients: bool  # so finite differences do not apply
    repeats_a_write: bool  # PyTorch then gives a gradient to values that were overwritten

    def __call__(self, module, *inputs):
        variables = {f"x{position}": x for position, x in enumerate(inputs)}
        execute(self.source, module, variables)
        return [variables[name] for name in self.outputs]

    def __str__(self):
        return f"# inputs {self.shapes}\n{self.source}\nreturn {', '.join(self.outputs)}"


def broadcasts_to(shape, target):
    return len(shape) <= len(target) and all(
        n in (1, t) for n, t in zip(shape[::-1], target[::-1], strict=False)
    )


class Writer:
    """Writes a program line by line, running each without gradients to learn the shapes."""

    def __init__(self, random, stops_gradients, beyond_pytorch):
        self.random = random
        self.stops_gradients = stops_gradients
        self.beyond_pytorch = beyond_pytorch
        self.repeats_a_write = False
        self.lines = []
        self.variables = {}
        self.writable = []  # neither an input nor a view of one

    def program(self):
        shapes = [self.shape() for _ in range(self.random.randint(1, 2))]
        for position, shape in enumerate(shapes):
            self.variables[f"x{position}"] = lightgrad.zeros(shape, dtype=lightgrad.float64)
        self.define("x0 * 1.5", writable=True)
        steps = [self.view] * 4 + [self.compute, self.update, self.assign] * 2 + [self.layer, self.buffer]
        for _ in range(self.random.randint(3, 12)):
            self.random.choice(steps)()
        # Leaving some out lets a stale view stay stale, and parts of the graph unused.
        outputs = [name for name in self.writable if self.chance(0.6)] or self.writable[:1]
        return Program(shapes, "\n".join(self.lines), outputs, self.stops_gradients, self.repeats_a_write)

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def shape(self):
        return tuple(self.random.choice((2, 3, 4, 1)) for _ in range(self.random.choice((2, 1, 3, 2, 0))))

    def any_variable(self):
        return self.random.choice(self.writable if self.chance(0.7) else list(self.variables))

    def emit(self, line):
        if self.stops_gradients and self.chance(0.12):
            line = f"with m.no_grad(): {line}"
        execute(line, lightgrad, self.variables)
        self.lines.append(line)

    def define(self, expression, writable):
        name = f"v{len(self.variables)}"
        self.emit(f"{name} = {expression}")
        if self.variables[name].numel() > MOST_ELEMENTS or self.variables[name].ndim > MOST_AXES:
            del self.variables[name], self.lines[-1]
        elif writable:
            self.writable.append(name)

    def write(self, line):
        try:
            self.emit(line)
        except ArgumentError as error:
            if "share memory" not in str(error):  # the target is an expanded view
                raise

    def shape_of(self, expression):
        scratch = dict(self.variables)
        execute(f"result = {expression}", lightgrad, scratch)
        return tuple(scratch["result"].shape)

    def slice_text(self, size):
        if self.beyond_pytorch and self.chance(0.3):
            return self.random.choice(("::-1", "::-2", "-2::-1"))
        start = self.random.randrange(max(size, 1))
        return self.random.choice((":", f"{start}:", f":{start + 1}", "::2", f"{start}::2", "1:-1"))

    def basic_index(self, shape):
        items = []
        for size in shape[: self.random.randint(min(1, len(shape)), len(shape))]:
            is_integer = size and self.chance(0.3)
            items.append(str(self.random.randrange(-size, size)) if is_integer else self.slice_text(size))
        if self.chance(0.15):
            items.insert(self.random.randint(0, len(items)), "None")
        return ", ".join(items) or "..."

    def advanced_index(self, shape, may_repeat):
        """One or two axes get lists of integers, or one gets a mask."""
        if 0 in shape or not shape:
            return self.basic_index(shape)
        items = [self.slice_text(size) if self.chance(0.4) else ":" for size in shape]
        first, second = (self.random.randrange(len(shape)) for _ in range(2))
        if self.chance(0.25):
            items[first] = f"m.tensor({[self.chance(0.6) for _ in range(shape[first])]})"
            return ", ".join(items)
        picks = [self.random.randrange(shape[first]) for _ in range(self.random.randint(1, 3))]
        picks = picks if may_repeat else list(dict.fromkeys(picks))
        items[second] = str([self.random.randrange(-shape[second], shape[second]) for _ in picks])
        items[first] = str(picks)
        return ", ".join(items)

    def operand(self, shape):
        """An expression that broadcasts to `shape`."""
        fitting = [name for name, x in self.variables.items() if broadcasts_to(x.shape, shape)]
        if fitting and self.chance(0.6):
            return self.random.choice(fitting)
        name, count = self.any_variable(), math.prod(shape)
        available = self.variables[name].numel()
        if available >= count:
            start = self.random.randint(0, available - count)
            return f"{name}.reshape({available})[{start}:{start + count}].reshape({shape})"
        return f"{name}.sum().sin()"

    def view(self):
        name = self.any_variable()
        shape = list(self.variables[name].shape)
        axis = self.random.randrange(max(len(shape), 1))
        order = self.random.sample(range(len(shape)), len(shape))
        choices = [
            *[f"[{self.basic_index(shape)}]"] * 4,
            f".permute({order})",
            f".transpose({axis}, -1)",
            f".reshape({[shape[i] for i in order]})",
            ".flatten()",
            f".unsqueeze({axis})",
            ".squeeze()",
            f".expand({[2, *(3 if size == 1 else size for size in shape)][self.chance(0.5) :]})",
            ".contiguous()",
        ]
        if shape and shape[axis]:
            choices += [f".narrow({axis}, {shape[axis] // 2}, 1)", f".select({axis}, -1)"]
        if len(shape) > 1:
            choices.append(f".diagonal({self.random.choice((0, 1, -1))}, {order[0]}, {order[1]})")
        if self.stops_gradients:
            choices += [".detach()"] * 2
        self.define(name + self.random.choice(choices), writable=name in self.writable)

    def compute(self):
        name = self.any_variable()
        shape = tuple(self.variables[name].shape)
        other = self.operand(shape)
        choices = [
            f"{name} + {other}",
            f"{other} - {name}",
            f"{name} * {other}",
            f"{name}.sin()",
            f"{name}.tanh()",
            f"{name}.clone()",
            f"{name}.sum(0, keepdim=True)",
            f"m.stack([{name}, {name} * 2.0], -1)",
            *[f"{name}[{self.advanced_index(shape, may_repeat=True)}] * 1.0"] * 2,
        ]
        if len(shape) > 1:
            choices.append(f"{name} @ {name}.mT / 4")
        # PyTorch's results keep their operands' strides, which decide whether a later reshape is a view.
        self.define(f"({self.random.choice(choices)}).contiguous()", writable=True)

    def layer(self):
        """Fused ops add into gradients in place, which must not spoil what other uses of an operand gave."""
        name = self.any_variable()
        x = self.variables[name]
        if not x.numel():
            return
        rows = len(x) if x.ndim else 1
        columns = x.numel() // rows
        a, b = (
            f"{name}.reshape({rows}, {columns})",
            f"{self.operand((rows, columns))}.expand({rows}, {columns})",
        )
        picks = f"m.tensor({[self.random.randrange(rows) for _ in range(columns)]})"
        choices = [
            f"F.linear({a}, {b}, {a}[:, 0]) / 4",
            f"F.embedding({picks}, {a})",
            f"F.cross_entropy({a}.clone().T, {picks})",  # it saves its input, where PyTorch does not
            f"F.scaled_dot_product_attention({a}, {b}, {a}, is_causal=True).clone()",  # and this its output
            f"F.rms_norm({a}, [{columns}], {b}[0], 0.5)",
            f"{a}.softmax({self.random.randrange(2)})",
            f"m.cat([{a}, {b}, {a}], 1)",
        ]
        self.define(f"({self.random.choice(choices)}).contiguous()", writable=True)

    def buffer(self):
        """A tensor that needs no gradient until something is written into it."""
        self.define(f"m.full({self.shape()}, 0.75, dtype=m.float64)", writable=True)

    def update(self):
        target = self.random.choice(self.writable)
        shape = tuple(self.variables[target].shape)
        other = f"apart({self.operand(shape)}, {target})"
        choices = [
            f"add_({other})",
            f"sub_({other}, alpha=0.5)",
            f"mul_({other})",
            f"div_({self.operand(shape)}.tanh() + 2)",
            f"copy_({other})",
            "mul_(-0.5)",
            "tanh_()",
            "fill_(0.25)",
            f"masked_fill_(m.tensor({[self.chance(0.5) for _ in range(math.prod(shape[-1:]))]}, dtype=m.bool)"
            f".reshape({shape[-1:]}), 0.5)",
        ]
        self.write(f"{target}.{self.random.choice(choices)}")

    def assign(self):
        target = self.random.choice(self.writable)
        shape = tuple(self.variables[target].shape)
        may_repeat = self.beyond_pytorch and self.chance(0.3)
        self.repeats_a_write |= may_repeat
        index = self.advanced_index(shape, may_repeat) if self.chance(0.4) else self.basic_index(shape)
        value = "0.5" if self.chance(0.1) else self.operand(self.shape_of(f"{target}[{index}]"))
        sign = self.random.choice(("=", "=", "+=", "*="))
        updates_a_copy = sign != "=" and "[" in index
        self.write(f"{target}[{index}] {sign} {value if updates_a_copy else f'apart({value}, {target})'}")


def random_program(random, stops_gradients=False, beyond_pytorch=False):
    """`beyond_pytorch` allows negative steps and repeated indices in writes."""
    return Writer(random, stops_gradients, beyond_pytorch).program()
