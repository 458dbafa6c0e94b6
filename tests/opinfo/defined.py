"""Where PyTorch leaves part of a result open, the part that it defines: `(result, *arguments) -> that`."""


def nothing(result, *arguments, **keywords):
    """Leaves the shape and the dtype."""
    return []


def untied(result, x, *arguments, **keywords):
    """The samples of integers have ties."""
    return result if x.is_floating_point() or keywords.get("stable") else result[0]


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
        # The signs of vectors, and those that only complete a basis.
        ("linalg.eigh", magnitudes),
        ("linalg.svd svd", singular_magnitudes),
    ]
    for name in names.split()
}
