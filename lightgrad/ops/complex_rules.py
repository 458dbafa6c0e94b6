"""What each public op does with a complex operand. An op that is not named here refuses it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lightgrad._core.ops import elementwise
from lightgrad._declaring import in_place_twin
from lightgrad.errors import DTypeError, UnsupportedError
from lightgrad.ops import complex_math as math
from lightgrad.ops.arguments import check_alike, promoted_pair
from lightgrad.ops.basics import expect_tensor
from lightgrad.ops.complex import complex
from lightgrad.ops.elementwise import evaluate
from lightgrad.tensor import Tensor

Function = Callable[..., Any]

# These only move, add or count elements, are composed of public ops, or know complex numbers themselves.
_NAMES = """
    as_tensor asarray tensor empty zeros ones full eye empty_like zeros_like ones_like full_like new new_empty
    new_full new_ones new_tensor new_zeros rand randn rand_like randn_like normal_ uniform_ linspace copy_
    fill_ zero_ clone contiguous detach type to numel nelement ndimension is_same_size is_tensor
    is_floating_point result_type promote_types can_cast from_numpy from_dlpack frombuffer
    atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors broadcast_to cartesian_prod cat chunk
    column_stack combinations diag diag_embed diagflat diagonal dsplit dstack expand expand_as flatten flip
    fliplr flipud hsplit hstack meshgrid movedim narrow narrow_copy pad permute ravel repeat repeat_interleave
    reshape reshape_as roll rot90 select split split_with_sizes squeeze stack swapaxes t tensor_split tile
    transpose tril triu unbind unflatten unfold unsqueeze view view_as vsplit vstack
    argwhere diagonal_scatter embedding gather index_add index_copy index_fill index_put index_select
    masked_fill masked_scatter masked_select nonzero scatter scatter_add select_scatter slice_scatter take
    take_along_dim where
    all allclose any count_nonzero diff equal isclose isfinite isinf l1_loss logical_and logical_or
    logical_xor mean norm positive square sum sum_to_size trace bmm chain_matmul cross dot einsum inner kron
    mm multi_dot mv outer tensordot vander vecdot
    as_strided corrcoef cov cumulative_trapezoid empty_strided dropout fill fill_diagonal_ gradient is_nonzero
    is_signed new_empty_strided put resize_ resize_as_ scalar_tensor trapezoid dist std_mean var_mean
    cholesky det eig eigh eigvals eigvalsh inv inverse lstsq matrix_exp matrix_norm matrix_power matrix_rank
    pinv pinverse qr slogdet solve solve_triangular svd svdvals tensorinv tensorsolve vector_norm
    as_strided as_subclass empty_strided get_device is_pinned is_set_to is_shared pin_memory resize resize_as
    set share_memory storage storage_offset untyped_storage fill fill_diagonal
    corrcoef cov cumulative_trapezoid dist gradient normalize std_mean trapezoid triangular_solve var_mean
    adjoint angle complex conj conj_physical imag is_complex is_conj isreal istft real resolve_conj sgn stft
    vdot view_as_real
"""
AS_THEY_ARE = frozenset(_NAMES.split())


def _by_parts(function: Function, input: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
    """For a function that treats the real and the imaginary part alike and apart."""
    z = _in_complex(function, input, dtype)
    return complex(function(z.real, *args, **kwargs), function(z.imag, *args, **kwargs))


def _in_complex(function: Function, input: Tensor, dtype: Any) -> Tensor:
    z = expect_tensor(function.__name__, input)
    if not (z.is_complex() if dtype is None else (z := z.to(dtype=dtype)).is_complex()):
        raise DTypeError(f"{function.__name__}: needs a complex input and dtype, if any operand is complex")
    return z


def _variance(function: Function, *args: Any, **kwargs: Any) -> Tensor:
    parts = _by_parts(function, *args, **kwargs)
    return parts.real + parts.imag


def _convolution(
    function: Function, input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    for operand in (weight, input if bias is None else bias):
        check_alike(function.__name__, _in_complex(function, input, None), operand)

    def term(x: Tensor, w: Tensor, part: str = "") -> Any:
        return function(x, w, getattr(bias, part, None), *args, **kwargs)

    x, y, u, v = input.real, input.imag, weight.real, weight.imag
    return complex(term(x, u, "real") - term(y, v), term(x, v, "imag") + term(y, u))


def _update(name: str, function: Function, input: Tensor, other: Any, **options: Any) -> Any:
    """In one pass where the real kernels serve."""
    if name in ("add", "sub") and input.is_complex():
        addend = math.summands(name, input, other, options.pop("alpha", 1))[1]
        return getattr(elementwise, f"{name}_")(input, addend, **options)
    if name in ("mul", "div") and math.scales_parts(input, other) and not options:
        return (elementwise.mul_ if name == "mul" else elementwise.true_divide_)(input, other)
    return in_place_twin(getattr(Tensor, name), f"{name}_")(input, other, **options)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = math.matmul(input, expect_tensor("linear", weight).t())
    return product if bias is None else product + bias


def _added(product: str, input: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    input, term = expect_tensor(product, input), getattr(expect_tensor(product, a), product)(b)
    return term * alpha + (input.nan_to_num() if beta == 0 else input).expand_as(term) * beta


def _compared(ufunc: str, input: Any, other: Any) -> Tensor:
    return evaluate(ufunc, bool, *promoted_pair(ufunc, input, other))  # type: ignore[arg-type]


def _holomorphic(name: str, input: Tensor) -> Tensor:
    return math.Holomorphic.apply(expect_tensor(name, input), name)


# These take the real function's place.
REPLACEMENTS: dict[str, Function] = {
    **{
        name: getattr(math, name) for name in ("add", "sub", "mul", "div", "pow", "matmul", "prod", "cumprod")
    },
    **{name: partial(_holomorphic, name) for name in math.FROM_RESULT | math.FROM_ARGUMENT},
    "true_divide": math.div,
    "abs": lambda input: math.Abs.apply(expect_tensor("abs", input)),
    "neg": lambda input: elementwise.mul(input, -1),
    "reciprocal": lambda input: 1 / input,
    "rsqrt": lambda input: 1 / expect_tensor("rsqrt", input).sqrt(),
    "sigmoid": lambda input: 1 / (1 + (-expect_tensor("sigmoid", input)).exp()),
    "eq": partial(_compared, "equal"),
    "ne": partial(_compared, "not_equal"),
    "isnan": lambda input: input != input,
    "logical_not": lambda input: input == 0,
    "addcmul": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 / tensor2,
    "lerp": lambda input, end, weight: input + weight * (end - input),
    "rsub": lambda input, other, *, alpha=1: math.sub(other, input, alpha=alpha),
    "addmm": partial(_added, "mm"),
    "addmv": partial(_added, "mv"),
    "baddbmm": partial(_added, "bmm"),
    "linear": _linear,
}

# These are given the real function too.
RULES: dict[str, Function] = {
    **dict.fromkeys(("cumsum", "nan_to_num"), _by_parts),
    **{f"conv{kind}{n}d": _convolution for kind in ("", "_transpose") for n in "123"},
    **{f"{name}_": partial(_update, name) for name in ("add", "sub", "mul", "div")},
    "var": _variance,
    "std": lambda *args, **kwargs: _by_parts(*args, **kwargs).abs(),
}


def route(name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the public op `name`. `function` is its definition for real operands."""
    for known in (name.rpartition(".")[2], function.__name__):  # the latter, for an alias
        if known in REPLACEMENTS:
            return REPLACEMENTS[known](*args, **kwargs)
        if known in RULES:
            return RULES[known](function, *args, **kwargs)
        if known in AS_THEY_ARE or known.removesuffix("_") in AS_THEY_ARE or name.startswith(("_", "fft.")):
            return function(*args, **kwargs)
    if name.endswith("_") and hasattr(Tensor, name[:-1]):
        return in_place_twin(getattr(Tensor, name[:-1]), name)(*args, **kwargs)
    raise UnsupportedError(f"{name}: not supported for complex numbers; use .real, .imag or view_as_real")
