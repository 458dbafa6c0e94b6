"""lightgrad.special, and its functions at the top level."""

from functools import partial
from math import inf, nan

import scipy.special

from lightgrad.errors import ArgumentError, UnsupportedError

from . import FLOATS, Bad, Op, constant, given, positive, uniform

EDGES = given([0.0, 1.0, -1.0, 2.0, inf, -inf, nan])
DEGREES = given([[-1], [0], [1], [4]])
# PyTorch has no derivatives of these, and some of its values have only seven digits.
BY_SCIPY = {
    "bessel_j0": scipy.special.j0,
    "bessel_j1": scipy.special.j1,
    "bessel_y0": scipy.special.y0,
    "bessel_y1": scipy.special.y1,
    "modified_bessel_k0": scipy.special.k0,
    "modified_bessel_k1": scipy.special.k1,
    "scaled_modified_bessel_k0": scipy.special.k0e,
    "scaled_modified_bessel_k1": scipy.special.k1e,
    "airy_ai": lambda x: scipy.special.airy(x)[0],
    "spherical_bessel_j0": partial(scipy.special.spherical_jn, 0),
}
POLYNOMIALS = [
    *(f"{prefix}chebyshev_polynomial_{kind}" for prefix in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"),
]
DOMAINS = {
    "erfc": (3,),
    "erfinv": uniform(-0.99, 0.99, 3),
    "logit": uniform(0.1, 0.9, 3),
    "sinc": (3,),
    "exp2": (3,),
    "i0": (3,),
}

row = partial(Op, dtypes=FLOATS)
light = partial(
    Op, dtypes=("float64",), skip=("sizes", "layouts")
)  # for what shares its code with another row


def values_of(name):
    return lambda m, x, *others: getattr(m.special, name)(x.detach(), *others)


ROWS = [
    *(Op(name, x) for name, x in DOMAINS.items()),
    *(light(f"Tensor.{name}_", x) for name, x in DOMAINS.items()),
    *(row(f"special.{name}", (3,)) for name in ("erfcx", "ndtr", "log_ndtr", "i0e", "i1", "i1e")),
    *(light(f"special.{name}", given([0.0, 0.005]), finite=False) for name in ("sinc", "i1", "i1e")),
    *(row(f"special.{name}", uniform(0.001, 0.9, 3)) for name in ("ndtri", "entr")),
    *(
        light(f"special.{name}", values_of(name), EDGES, finite=False)
        for name in ("digamma", "erfc", "erfcx", "erfinv", "ndtri", "log_ndtr", "entr", "logit")
    ),
    *(light(f"special.{name}", positive(3), reference=function) for name, function in BY_SCIPY.items()),
    *(
        light(f"special.{name}", values_of(name), uniform(0, 1, 3), DEGREES, smooth=False)
        for name in POLYNOMIALS
    ),
    light("special.legendre_polynomial_p", (3,), 4, reference=lambda x, n: scipy.special.eval_legendre(n, x)),
    # PyTorch's trigamma has only nine digits, so SciPy judges whatever needs it.
    row("digamma", given([-2.3, 0.1, 3.0, 40.0]), reference=scipy.special.digamma),
    row("polygamma", 1, positive(3), reference=scipy.special.polygamma),
    Op("polygamma", 2, given([-2.3, 0.4, 30.0])),
    *(light(f"Tensor.{name}", positive(3), 3) for name in ("polygamma", "polygamma_")),
    light("Tensor.digamma_", positive(3), reference=scipy.special.digamma),
    light("Tensor.lgamma_", positive(3), reference=scipy.special.gammaln),
    row("mvlgamma", uniform(2, 5, 3), 3, reference=scipy.special.multigammaln),
    light("Tensor.mvlgamma_", uniform(2, 5, 3), 3, reference=scipy.special.multigammaln),
    row("special.zeta", constant(uniform(1.5, 4, 2, 1)), positive(3)),
    light(
        "special.zeta",
        values_of("zeta"),
        given([[0.5], [1.0], [2.5], [3.0]]),
        constant(given([-1.5, -1.0, 2.0])),
        finite=False,
    ),
    *(row(name, constant(positive(2, 1)), positive(3)) for name in ("igamma", "igammac")),
    *(light(f"Tensor.{name}_", constant(positive(3)), positive(3)) for name in ("igamma", "igammac")),
    *(Op(name, (2, 1), positive(3)) for name in ("xlogy", "special.xlog1py")),
    *(light(f"special.{name}", 0, constant(EDGES), finite=False) for name in ("xlogy", "xlog1py")),
    light("Tensor.xlogy_", (3,), 2.5),
    row("logit", given([0.01, 0.3, 0.95]), eps=0.1),
    Bad("polygamma", -1, (3,), error=ArgumentError, says="-1"),
    Bad("mvlgamma", (3,), 0, error=ArgumentError, says="0"),
    Bad("special.hermite_polynomial_h", (3,), 1e9, error=ArgumentError, says="limit"),
    Bad(
        "igamma", lambda m, x: m.igamma(x.requires_grad_(), x).backward(), positive(), error=UnsupportedError
    ),
]
