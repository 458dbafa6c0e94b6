"""Where PyTorch leaves part of a result open, the part that it defines: `(result, *arguments) -> that`."""


def nothing(result, *arguments, **keywords):
    """Leaves the shape and the dtype."""
    return []


def untied(result, x, *arguments, **keywords):
    """The samples of integers have ties."""
    return result if x.is_floating_point() or keywords.get("stable") else result[0]


def ordered(result, x, dim=-1, *arguments, stable=False, **keywords):
    return result if stable else x.gather(dim, result)


def magnitudes(result, *arguments, **keywords):
    return [x.abs() for x in result]


def singular_magnitudes(result, *arguments, some=None, **keywords):
    u, values, v = result
    count = values.shape[-1]
    return magnitudes([u[..., :count], values, v[..., :count, :] if some is None else v[..., :count]])


DEFINED = {
    name: part
    for names, part in [
        # Uninitialised memory.
        ("empty empty_like empty_permuted empty_strided new_empty new_empty_strided", nothing),
        ("resize_ resize_as_", nothing),
        # Which of several equal values is named.
        ("kthvalue mode sort topk", untied),
        ("argsort", ordered),
        # The singular vectors of a matrix of zeros, and so which subgradient its norm has.
        ("linalg.norm.subgradients_at_zero", lambda result, *_, **__: result.detach()),
        # PyTorch's float64 values have only seven digits.
        ("special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1", lambda y, x: y.float()),
        # The signs of vectors, and those that only complete a basis.
        ("linalg.eigh", magnitudes),
        ("linalg.eig", lambda result, x: [result[0], result[1].abs()]),
        ("linalg.svd svd", singular_magnitudes),
    ]
    for name in names.split()
}
