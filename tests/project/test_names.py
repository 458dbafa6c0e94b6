"""The PyTorch names that lightgrad promises, outside `nn`."""

from functools import reduce

import lightgrad

OPS = """
    Generator Size abs acos add addmm all allclose amax amin any arange argmax argmin argsort as_tensor asin
    atan atan2 bernoulli bmm broadcast_to cat ceil chunk clamp clip clone contiguous cos cosh cumprod cumsum
    device diag diagonal div dot einsum empty enable_grad eq equal erf exp expand expand_as expm1 eye
    flatten flip floor full full_like gather ge gt index_add index_select inference_mode is_tensor isfinite
    isinf isnan le lerp lgamma linalg.cholesky linalg.det linalg.eigh linalg.inv linalg.norm linalg.slogdet
    linalg.solve linalg.solve_triangular linalg.svd linalg.vector_norm linspace log log10 log1p log2
    log_softmax logaddexp logical_and logical_not logical_or logsumexp lt manual_seed masked_fill
    masked_select matmul max maximum mean meshgrid min minimum mm movedim mul multinomial mv nan_to_num
    narrow ne neg nonzero norm numel ones ones_like outer permute pow prod rand rand_like randint randn
    randn_like randperm reciprocal relu remainder repeat repeat_interleave reshape roll round rsqrt scatter
    scatter_add set_default_dtype set_grad_enabled sigmoid sign sin sinh softmax sort split sqrt square
    squeeze stack std sub sum t tan tanh tensordot tile topk trace transpose tril triu unbind unflatten
    unsqueeze var view view_as where zeros zeros_like
"""
METHODS_ONLY = "contiguous expand expand_as repeat view view_as"
ATTRIBUTES = """
    T mT data shape ndim dtype is_leaf size dim float double long int bool is_contiguous requires_grad_
    copy_ zero_ fill_ normal_ uniform_ new_zeros new_ones type_as
"""


def test_functions_exist_and_are_public():
    for name in set(OPS.split()) - set(METHODS_ONLY.split()):
        *path, last = name.split(".")
        module = reduce(getattr, path, lightgrad)
        assert callable(getattr(module, last)) and last in module.__all__, name


def test_attributes_exist():
    x = lightgrad.zeros(2, 2)
    assert [name for name in (*METHODS_ONLY.split(), *ATTRIBUTES.split()) if not hasattr(x, name)] == []


def test_methods_exist_wherever_pytorch_has_one(torch):
    methods = [name for name in OPS.split() if hasattr(torch.Tensor, name)]
    assert len(methods) > 100
    assert [name for name in methods if not hasattr(lightgrad.Tensor, name)] == []
