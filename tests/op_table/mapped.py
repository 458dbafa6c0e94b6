"""What must hold for every row under `vmap`, and in a backward pass for many seeds. The oracle is a loop."""

from types import WrapperDescriptorType

import numpy as np

import lightgrad
from lightgrad import func
from lightgrad.errors import LightgradError

from .records import resolve
from .running import Lightgrad, Run, assert_same, dtype_name, flattened, sample, weights

SAMPLES = 3
LIBRARY = Lightgrad()


def _results(op, tensors):
    operands = [tensors[0].clone(), *tensors[1:]] if op.in_place else tensors
    arguments, keywords = op.bind(operands)
    results = flattened(op.function(lightgrad, *arguments, **keywords))
    return [x for x in results if lightgrad.is_tensor(x)] + operands[: op.in_place]


def _values_and_gradients(op, tensors):
    """And which results share memory with an input, since a write would show it."""
    found = _results(op, list(tensors))
    aliases = [[x._buffer is y._buffer for x in tensors] for y in found]
    outputs = {f"output {k}": x for k, x in enumerate(found)}
    places = [k for k, x in enumerate(tensors) if op.inputs[k].differentiable and x.is_floating_point()]

    def weighted_sum(chosen):
        results = _results(op, [chosen.get(k, x) for k, x in enumerate(tensors)])
        terms = [
            (x * LIBRARY.tensor(weights(tuple(x.shape), dtype_name(x), k))).sum()
            for k, x in enumerate(results)
            if x.is_floating_point()
        ]
        return sum(terms, lightgrad.zeros(()))

    gradients = func.grad(weighted_sum)({k: tensors[k] for k in places}) if places else {}
    return outputs | {f"gradient {k}": x for k, x in gradients.items()}, aliases


def _check_one_way(op, samples, dims):
    rows = [[(own if dim == 0 else samples[0])[k] for k, dim in enumerate(dims)] for own in samples]
    looped = [_values_and_gradients(op, list(map(LIBRARY.tensor, row))) for row in rows]
    columns = {label: [LIBRARY.array(found[label]) for found, _ in looped] for label in looped[0][0]}
    arrays = [np.stack(column) if dim == 0 else column[0] for dim, *column in zip(dims, *rows, strict=True)]
    aliases = []

    def function(*tensors):
        found, aliases[:] = _values_and_gradients(op, tensors)
        return found

    try:
        mapped = lightgrad.vmap(function, dims, randomness="different")(*map(LIBRARY.tensor, arrays))
    except LightgradError as error:
        updates_shared_input = None in dims and "all samples share" in str(error)
        if updates_shared_input or any(len({x.shape for x in column}) > 1 for column in columns.values()):
            return
        raise
    expected = {label: np.stack(column) for label, column in columns.items()}
    assert_same({label: LIBRARY.array(x) for label, x in mapped.items()}, expected, f"in_dims {dims}")
    if not (op.name == "Tensor.__getitem__" and 0 in dims[1:]):  # no strides lead to each sample's own index
        assert aliases == looped[0][1], f"in_dims {dims}: other results are views than in a loop"


def check_under_vmap(op):
    """With all inputs batched, and with each alone."""
    if op.calls_by_name and isinstance(resolve(lightgrad, op.name), WrapperDescriptorType):
        return  # Python lets a class's own slot take nothing but its instances
    samples = [sample(op.inputs, op.dtypes[0], seed) for seed in range(SAMPLES)]
    count = len(op.inputs)
    ways = {(0,) * count, *(tuple(0 if k == one else None for k in range(count)) for one in range(count))}
    for dims in sorted(ways, key=str):
        if dims and not (op.in_place and dims[0] is None):
            _check_one_way(op, samples, dims)


def check_many_seeds(op):
    """Through the op, and through its recorded derivative, with the pass recorded and not."""
    run = Run(LIBRARY, op, sample(op.inputs, op.dtypes[0]))
    outputs, inputs = list(run.tracked().values()), list(run.leaves.values())
    for order in (1, 2):
        outputs = [x for x in outputs if x is not None and x.requires_grad and x.is_floating_point()]
        if not (outputs and inputs):
            return
        seeds = [
            LIBRARY.tensor(weights((SAMPLES, *x.shape), dtype_name(x), k)) for k, x in enumerate(outputs)
        ]

        def gradients(seeds, outputs=outputs, inputs=inputs, **options):
            return lightgrad.autograd.grad(outputs, inputs, seeds, True, materialize_grads=True, **options)

        rows = [gradients([x[k] for x in seeds]) for k in range(SAMPLES)]
        expected = {str(k): LIBRARY.array(lightgrad.stack(x)) for k, x in enumerate(zip(*rows, strict=True))}
        for create_graph in (False, True):
            found = gradients(seeds, is_grads_batched=True, create_graph=create_graph)
            assert_same({str(k): LIBRARY.array(x) for k, x in enumerate(found)}, expected, f"order {order}")
        cotangents = [x[0].clone().requires_grad_() for x in seeds]
        outputs, inputs = gradients(cotangents, create_graph=True), inputs + cotangents


CHECKS = (check_under_vmap, check_many_seeds)
