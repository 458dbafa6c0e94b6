"""Ready-made parametrizations of a weight."""

from __future__ import annotations

from functools import partial
from typing import Any

from lightgrad import linalg
from lightgrad._core.ops.slicing import cat
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn._module import Module
from lightgrad.nn.functional import normalize, pad
from lightgrad.nn.utils.parametrize import register_parametrization
from lightgrad.nn.utils.spectral_norm import PowerIteration
from lightgrad.nn.utils.weight_norm import AnyModule, lengths_of, with_lengths
from lightgrad.ops.basics import widened
from lightgrad.ops.creation import eye
from lightgrad.ops.host import host_call
from lightgrad.tensor import Array, Tensor

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _tensor_of(op: str, module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ArgumentError(f"{op}: {module._get_name()} has no tensor {name!r}")
    return weight.detach()


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths_of(weight, self.dim), weight


def _rename_older_keys(name: str, state: dict[str, Any], prefix: str, *_: Any) -> None:
    older = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if all(key in state for key in older):
        for number, key in enumerate(older):
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Trains the length and the direction of each slice along `dim`. The older form's states load too."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, power: PowerIteration) -> None:
        super().__init__()
        self.power = power
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), power.first_guesses(weight), strict=True):
                self.register_buffer(name, vector)
            power.improve(power.as_matrix(weight), self._u, self._v, 15)

    def forward(self, weight: Tensor) -> Tensor:
        power = self.power
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=power.eps)
        if self.training:
            power.improve(power.as_matrix(weight.detach()), self._u, self._v, power.n_power_iterations)
        return power.divided(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides a weight by its largest singular value. Each read in training mode improves the estimate."""
    power = PowerIteration(module, n_power_iterations, dim, eps)
    register_parametrization(module, name, _SpectralNorm(_tensor_of("spectral_norm", module, name), power))
    return module


def _reflectors(xp: Any, tall: Array) -> Any:
    """LAPACK's reflectors below the diagonal, and on it the signs that their product's columns need."""
    packed, scales = xp.linalg.qr(tall, "raw")
    packed, places = packed.swapaxes(-1, -2).copy(), xp.arange(tall.shape[-1])
    packed[..., places, places] = xp.sign(packed[..., places, places]) * xp.where(scales == 0, -1, 1)
    return packed


class _Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns, and turns them by `base`."""

    base: Tensor | None

    def __init__(self, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.orthogonal_map, self.use_trivialization = orthogonal_map, use_trivialization
        self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        is_wide = X.shape[-2] < X.shape[-1]
        tall = widened(X.mT if is_wide else X)
        rows, columns = tall.shape[-2:]
        below = tall.tril(-1)
        if self.orthogonal_map == "householder":
            signs = tall.diagonal(0, -2, -1).detach().trunc().unsqueeze(-2)
            Q = linalg.householder_product(below, 2 / (1 + below.square().sum(-2))) * signs
        else:
            square = pad(below, (0, rows - columns))
            skew, one = square - square.mT, eye(rows, dtype=tall.dtype, device=X.device)
            is_cayley = self.orthogonal_map == "cayley"
            Q = linalg.solve(one - skew / 2, one + skew / 2) if is_cayley else linalg.matrix_exp(skew)
        Q = Q[..., :columns] if self.base is None else widened(self.base) @ Q[..., :columns]
        return (Q.mT if is_wide else Q).to(X.dtype)

    def right_inverse(self, Q: Tensor) -> Tensor:
        is_wide = Q.shape[-2] < Q.shape[-1]
        tall = widened(Q.mT if is_wide else Q)
        *batch, rows, columns = tall.shape
        if self.use_trivialization:
            others = tall.new_empty(*batch, rows, rows - columns).normal_()
            base, triangle = linalg.qr(cat([tall, others], -1))
            self.base = base.where(triangle.diagonal(0, -2, -1).unsqueeze(-2) >= 0, -base).to(Q.dtype)
            return -eye(*Q.shape[-2:], dtype=Q.dtype, device=Q.device).expand(Q.shape)  # maps to the identity
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"orthogonal: {self.orthogonal_map} has an inverse only with a base")
        reflectors = host_call(_reflectors, tall)
        return (reflectors.mT if is_wide else reflectors).to(Q.dtype).contiguous()


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keeps the columns of a matrix orthonormal, or its rows if those are fewer."""
    shape = _tensor_of("orthogonal", module, name).shape
    if len(shape) < 2:
        raise ShapeError(f"orthogonal: needs matrices, got shape {tuple(shape)}")
    orthogonal_map = orthogonal_map or ("matrix_exp" if shape[-1] == shape[-2] else "householder")
    if orthogonal_map not in (maps := ("matrix_exp", "cayley", "householder")):
        raise ArgumentError(f"orthogonal: orthogonal_map must be one of {maps}, got {orthogonal_map!r}")
    register_parametrization(module, name, _Orthogonal(orthogonal_map, use_trivialization), unsafe=True)
    return module
