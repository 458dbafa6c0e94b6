"""Where PyTorch leaves part of a result open, the part that it defines: `(result, *arguments) -> that`."""


def nothing(result, *arguments, **keywords):
    """Leaves the shape and the dtype."""
    return []


def values_only(result, *arguments, **keywords):
    return result[0].detach()


def magnitudes(result, *arguments, **keywords):
    return [x.abs() for x in result]


DEFINED = {
    name: part
    for names, part in [
        # Uninitialised memory.
        ("empty empty_like empty_permuted empty_strided new_empty new_empty_strided", nothing),
        # The signs of vectors.
        ("linalg.eigh linalg.svd svd", magnitudes),
    ]
    for name in names.split()
}
