"""Which ops autocast runs in 16 bits, and which in float32. The others take their operands as they come."""

from __future__ import annotations

from typing import Any

from lightgrad._core.kernels import dtypes
from lightgrad._core.ops.views import convert
from lightgrad.tensor import Tensor


def names(text: str) -> frozenset[str]:
    return frozenset(text.replace("F.", "nn.functional.").split())


_NARROW = names("""
    matmul mm bmm addmm addbmm baddbmm linalg.matmul linalg.vecdot F.linear F.conv1d F.conv2d F.conv3d
    F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d F.prelu F.scaled_dot_product_attention
    F.multi_head_attention_forward
""")
_LOSSES = names("""
    F.cross_entropy F.nll_loss F.kl_div F.binary_cross_entropy F.binary_cross_entropy_with_logits
""")
_NARROW_ON = {"cpu": _NARROW, "cuda": _NARROW | names("mv addmv addr")}
_WIDE_ON = {
    "cpu": names("""
        prod trace quantile nanquantile cdist polar view_as_complex stft cholesky cholesky_inverse
        cholesky_solve inverse pinverse svd triangular_solve F.grid_sample F.avg_pool3d F.max_pool3d
        F.adaptive_avg_pool3d F.adaptive_max_pool3d F.max_unpool2d F.max_unpool3d linalg.solve linalg.inv
        linalg.inv_ex linalg.cholesky linalg.cholesky_ex linalg.eig linalg.eigvals linalg.eigh
        linalg.eigvalsh linalg.svd linalg.svdvals linalg.qr linalg.lstsq linalg.cond linalg.matrix_rank
    """),
    "cuda": names("""
        acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 reciprocal rsqrt pow sum prod cumsum
        cumprod logsumexp norm dist cdist renorm softmax log_softmax F.softmax F.log_softmax F.softplus
        F.layer_norm F.group_norm F.rms_norm F.normalize F.cosine_similarity F.pdist
    """),
}
# Autocast reaches the products inside these, and leaves the rest of their work alone.
MADE_OF_PRODUCTS = names("einsum tensordot inner linalg.multi_dot")


def cast_operands(
    name: str, narrow_on: dict[str, dtypes.dtype], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    always_wide = name in _LOSSES or name.endswith("_loss") or name.startswith("fft.")

    def cast(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.dtype is dtypes.float64:
            return x
        if (place := x.device.type) in narrow_on and name in _NARROW_ON[place]:
            return convert(x, narrow_on[place])
        is_wide = place in narrow_on and (always_wide or name in _WIDE_ON[place])
        return convert(x, dtypes.float32) if is_wide else x

    return tuple(map(cast, args)), {key: cast(value) for key, value in kwargs.items()}
