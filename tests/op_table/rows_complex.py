"""Complex ops, between real inputs and real results. tests/ops/test_complex.py has complex ones."""

from . import Op, positive, records

WIDE = ("float32", "float64")


def parts(m, z):
    return m.view_as_real(z.resolve_conj()) if z.is_complex() else z


def row(name, function, *inputs):
    # The sizes of a transform are its arguments' business.
    return Op(name, lambda m, *xs: parts(m, function(m, *xs)), *inputs, dtypes=WIDE, skip="sizes")


def of_complex(name, *arguments, shape=(2, 3)):
    return row(name, lambda m, x, y: records.resolve(m, name)(m.complex(x, y), *arguments), shape, shape)


def of_real(name):
    return row(name, lambda m, x: records.resolve(m, name)(x), (2, 3))


def made(name):
    return row(name, lambda m, like: records.resolve(m, name)(5, dtype=like.dtype, device=like.device), ())


def transforms(kinds):
    return [f"fft.{kind}{axes}" for kind in kinds.split() for axes in ("", "2", "n")]


ROWS = [
    *map(of_complex, ("real", "imag", "view_as_real", "conj", "conj_physical", "adjoint", "isreal", "angle")),
    *map(of_complex, ("sgn", "fft.fftshift", *transforms("fft ifft irfft hfft"))),
    *map(of_real, ("fft.ifftshift", *transforms("rfft ihfft"))),
    *map(made, ("fft.fftfreq", "fft.rfftfreq")),
    *(made(f"{kind}_window") for kind in ("hann", "hamming", "blackman", "bartlett", "kaiser")),
    row("complex", lambda m, x, y: m.complex(x, y), (2, 3), (3,)),
    row("polar", lambda m, x, y: m.polar(x, y), positive(3), (2, 3)),
    row("view_as_complex", lambda m, x: m.view_as_complex(m.stack([x, 2 * x], -1)).sum(0), (2, 3)),
    row("vdot", lambda m, x, y: m.vdot(m.complex(x, y), m.complex(y, x * x)), (3,), (3,)),
    row("stft", lambda m, x, w: m.stft(x, 4, 2, window=w, return_complex=True), (2, 6), (4,)),
    row("istft", lambda m, x, w: m.istft(m.complex(x, x * x), 4, 2, window=w.exp()), (3, 3), (4,)),
    row("linalg.eigvals", lambda m, x: m.linalg.eigvals(x).abs().sum(), (3, 3)),
    row("linalg.eig", lambda m, x: m.linalg.eig(x).eigenvectors.abs().sum(-1), (3, 3)),
]
