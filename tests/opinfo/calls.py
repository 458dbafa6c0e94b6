"""Making one call on either library, from a name in PyTorch's database and one of its samples."""

from functools import reduce

import numpy as np
import torch

import lightgrad
from lightgrad._core.interop import strided_alias
from lightgrad.compat._absent import _Absent
from lightgrad.errors import UnsupportedError

ADAPTED = {
    # PyTorch gives a gradient to the triangle that it does not read.
    "cholesky_inverse": lambda f, x, upper=False: f(x.triu() if upper else x.tril(), upper),
    "cholesky_solve": lambda f, b, x, upper=False: f(b, x.triu() if upper else x.tril(), upper),
    # The database orders these arguments in its own way.
    "einsum": lambda f, operands, equation: f(equation, *operands),
    "nn.functional.embedding": lambda f, weight, ids, **options: f(ids, weight, **options),
    "nn.functional.embedding_bag": lambda f, weight, ids, **options: f(ids, weight, **options),
    "linalg.pinv.singular": lambda f, a, b: f(a @ b.mT),
    "pca_lowrank": lambda f, a, b, **options: f(a @ b.mT, **options),
    "svd_lowrank": lambda f, a, b, **options: f(a @ b.mT, **options),
    "polygamma": lambda f, x, n: f(n, x),
    "special.polygamma": lambda f, x, n: f(n, x),
    "where": lambda f, x, condition, other: f(condition, x, other),
}


def function_named(m, name):
    """A function, or else a method or property, or else the method that draws in place; or None."""
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), m)
    if isinstance(found, _Absent):
        return None
    if not callable(found):
        found = getattr(m.Tensor, name, None) or getattr(m.Tensor, f"{name}_", None)
    if found is None or callable(found):
        return found
    return lambda x: getattr(x, name)


def entry_for(info, table):
    return table.get(info.full_name) or table.get(info.name)


def call(m, info, arguments, keywords):
    in_place = info.variant_test_name == "in_place" or info.name.endswith("_") != info.name.endswith("__")
    function = function_named(m, "Tensor.normal_" if info.variant_test_name == "in_place" else info.name)
    if in_place:
        arguments = (arguments[0].clone(), *arguments[1:])
    if adapter := entry_for(info, ADAPTED):
        return adapter(function, *arguments, **keywords)
    return function(*arguments, **keywords)


def mapped(convert, value):
    if type(value) in (tuple, list):
        return type(value)(mapped(convert, item) for item in value)
    return (
        {key: mapped(convert, item) for key, item in value.items()} if type(value) is dict else convert(value)
    )


def leaves(value):
    if isinstance(value, tuple | list | dict):
        return [leaf for item in (value.values() if type(value) is dict else value) for leaf in leaves(item)]
    return [value]


def translated(value):
    """lightgrad's counterpart of an argument. A tensor keeps its place in a copy of its storage."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided:
            raise UnsupportedError("sparse tensors")
        dtype, x = translated(value.dtype), value.detach().resolve_conj().resolve_neg()
        whole = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
        copy = lightgrad.tensor(array_of(whole), dtype)
        return strided_alias(copy, x.shape, x.stride(), x.storage_offset()).requires_grad_(
            value.requires_grad
        )
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        if (same := getattr(lightgrad, str(value).removeprefix("torch."), None)) is None:
            raise UnsupportedError(str(value))
        return same
    if isinstance(value, torch.nn.PairwiseDistance):
        return lightgrad.nn.PairwiseDistance()
    if isinstance(value, torch.device):
        return lightgrad.device(str(value))
    return lightgrad.Size(value) if isinstance(value, torch.Size) else value


def dtype_name(x):
    return str(x.dtype).rpartition(".")[2] if hasattr(x, "dtype") else type(x).__name__


def array_of(x):
    if not hasattr(x, "detach"):
        return np.asarray(x)
    return (x.float() if dtype_name(x) == "bfloat16" else x).numpy(force=True)
