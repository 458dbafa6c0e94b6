"""Complex numbers beside PyTorch's: values, dtypes and two orders of gradients, or else a refusal."""

import copy
import io
import pickle
import re

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError, DTypeError, ShapeError, UnsupportedError
from lightgrad.ops.complex_math import FROM_ARGUMENT, FROM_RESULT

STREAM = np.random.default_rng(0)
Z, W = STREAM.normal(size=(2, 3, 3, 2)).view(complex)[..., 0]
X, SIGNAL = STREAM.normal(size=(3, 3)), STREAM.normal(size=(2, 21))


def leaves(value):
    return [x for item in value for x in leaves(item)] if isinstance(value, list | tuple) else [value]


def outcome(m, code, precision="float64", orders=2, device="cpu"):
    """The results of an expression, and the gradients of a real function of them and of those gradients."""
    real = getattr(m, precision)
    z, w, x, s = (
        m.tensor(a, dtype=real.to_complex() if a.dtype == complex else real, device=device).requires_grad_()
        for a in (Z, W, X, SIGNAL)
    )
    names = {"m": m, "F": m.nn.functional, "z": z * 1, "w": w * 1, "x": x * 1, "s": s * 1, "np": np}
    names |= {"L": m.linalg, "f": m.fft, "real": real}
    names["i"] = m.tensor([[2, 0, 1], [0, 1, 2], [1, 2, 0]], device=device)
    *statements, last = code.split("; ")
    exec("\n".join(statements), names)
    results = latest = leaves(eval(last, names))
    for _ in range(orders):
        tracked = [y for y in latest if isinstance(y, m.Tensor) and y.requires_grad]
        if not tracked:
            break
        parts = [p for y in tracked for p in ((y.real, y.imag) if y.is_complex() else (y,))]
        loss = sum(
            (p.flatten() + k + m.arange(p.numel(), device=device)).sin().sum() for k, p in enumerate(parts)
        )
        found = m.autograd.grad(loss, (z, w, x, s), create_graph=True, allow_unused=True)
        latest = [m.zeros_like(y) if g is None else g for g, y in zip(found, (z, w, x, s), strict=True)]
        results = [*results, *latest]
    return [y.numpy(force=True) if isinstance(y, m.Tensor) else y for y in results]


def assert_same(found, expected, tolerance, code):
    for ours, theirs in zip(found, expected, strict=False):
        if not isinstance(theirs, np.ndarray | int | float | complex):
            continue
        assert (np.shape(ours), np.result_type(ours)) == (np.shape(theirs), np.result_type(theirs)), code
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=code)


CASES = """
z + w, z - x, x - z, 2 - z, x + 1j, i * 1j, z * w, x * z, z * x.detach()
z / w, z / x, x / z, 1j / x, z / 2, -z
z**2, z**0.5, z**w, 2**z, 1j**x, x**1j, z**-1, abs(z), z == w, z != z, z == 1j, z[0, 0] * x, x[0, 0] * 1j
np.complex128(1 + 2j) * x, z * np.float64(2), z.add(w, alpha=2j), m.sub(z, x, alpha=3), z.lerp(w, 0.3)
z += w; z *= w; z -= x.detach(); z /= 2; z *= 1j; z /= w; z **= 2; z.add_(w, alpha=1j).mul_(x).addcmul_(w, w)
z.real = x; z.imag[0] *= w.real[1]; z[1, 1] = 2j; z[i[0], i[1]] = w[0]; z[x > 1] = 1j; z[2] += w[0]; z
y = x[:, :2].contiguous(); v = m.view_as_complex(y); y[0] *= 2; v[1:] *= z[0, 1:]; y, v
v = z.imag.T; z.mul_(w); m.view_as_real(z)[1].exp_(); v, z
m.complex(x, x[0]), m.polar(x.abs(), x.T), m.real(z), m.imag(z), z.mH, z.H, z.adjoint(), x.mH, z.conj()
z.conj_physical(), w.conj_physical_(), z.resolve_conj(), z.resolve_neg(), z.isreal(), x.isreal()
z.angle(), x.detach().angle(), z.sgn(), w.detach().sgn_(), x.conj(), m.is_complex(z), z.is_conj(), z.is_neg()
z.sum(), z.sum(0), z.mean(1, True), z.prod(), z.prod(0, True), z[:0].prod(0), z[0, 0].prod(0), z.cumsum(1)
(z * (i > 0)).cumprod(1), z.var(), z.std(0), z.norm(), z.norm(1, 0), i.sum(dtype=z.dtype), z.trace()
z @ w, z[0] @ w, z @ w[0], z[0] @ w[0], z[:2] @ w.expand(2, 3, 3), z[:, :0] @ w[:0], F.linear(z, w, z[0])
m.einsum("ab,cb,c->ac", z, w, z[0]), m.tensordot(z, w), m.outer(z[0], w[0]), m.vdot(z[0], w[0]), z.kron(w)
a = m.outer(z.flatten(), s[0] * 1j); a.T @ a.repeat(1, 5), a.repeat(1, 5).mH @ a, F.normalize(z), z.cov()
m.view_as_complex(s[:, :20].clone().view(2, 10, 2))[1, 2:].as_strided((2, 2), (1, 3)), z.unfold(0, 2, 1)
g = lambda u: u * u.exp(); m.func.vjp(g, z)[1](w), m.func.jvp(g, (z,), (w,)), m.func.grad(m.norm)(z)
F.conv1d(z, w[None], z[0, :1], padding=1), F.conv_transpose2d(z[None], w[None, None], stride=2)
m.cat([z, x]), m.stack([z, w], 1), m.where(x > 0, z, 1j), z.flip(0), z.roll(1), z.gather(1, i), z[i], z.tril()
F.pad(z, (1, 2)), F.pad(z, (1, 1), "reflect"), z.index_add(0, i[0], w), z.masked_fill(x > 0, 1j), z.diff()
z.cfloat().bool(), x.cdouble(), z.allclose(w), z.isclose(z + 1e-9), z.isnan(), z.isfinite(), z.equal(z)
m.tensor([1j, 2]), m.full((2,), 1j), m.eye(2, dtype=m.cfloat), z.new_full((), 2), m.linspace(0, 1j, 3)
L.inv(z), L.solve(z, w), L.solve(z, w[0]), L.solve(z, w, left=False), L.det(z), L.slogdet(z)
L.matrix_exp(z), L.matrix_power(z, -2), L.pinv(z[:2]), L.svdvals(z), L.qr(z[:2]), L.qr(z[:, :2])
a = z @ z.mH; L.cholesky(a), L.cholesky(a, upper=True), L.solve_triangular(z, w, upper=True)
L.norm(z), L.norm(z, "nuc"), L.matrix_norm(z, 1), L.vector_norm(z, 3), L.vecdot(z, w)
a, v = L.eigh(z + z.mH); a, v.abs(), (v * a.exp()) @ v.mH
a, v = L.eig(z); a.exp().sum(), (v * a.sin()) @ L.inv(v), v.abs().sum(1)
a, v = L.eig(x); v.abs().sum(1), L.eigvals(x).abs().sum(), L.eigvals(x + x.T).sum()
u, a, vh = L.svd(z[:2], False); a, u @ vh, u.abs(), vh.abs()
f.fft(z), f.ifft(x, 5, 0), f.fft2(z, (2, 4), norm="ortho"), f.ifft2(z), f.fftn(x), f.ifftn(z, [2])
f.rfft(s), f.rfft(s, 6, norm="forward"), f.rfft2(s, (3, -1)), f.rfftn(s, dim=(1, 0)), f.rfft(i)
f.irfft(z), f.irfft(z, 7, 0), f.irfft(x, 3), f.irfft2(z, norm="ortho"), f.irfftn(z, (4, 2))
f.hfft(z), f.hfft2(z, (2, 5)), f.hfftn(z), f.ihfft(s), f.ihfft2(x, norm="forward"), f.ihfftn(s)
f.fft(z / 9, 40), f.irfft2(z, (6, 7), norm="forward"), f.rfft(s / 9, 64), f.ifft(z, 32)
f.fftshift(z), f.ifftshift(s, 1), f.fftfreq(5, dtype=real), f.rfftfreq(6, 0.5, dtype=real)
s.stft(8, window=s[0, :8], return_complex=True), m.stft(s[0] * 1j, 6, 2, 3, x[0], pad_mode="constant")
s.stft(7, 3, 3, x[0], False, normalized=True, onesided=False, return_complex=False)
[s.stft(4, window=s[0, :4], pad_mode=mode, return_complex=True) for mode in ("replicate", "circular")]
v = s[0, :4].exp(); z.istft(4, 2, window=v), m.istft(z[None], 4, 1, 3, v[:3], normalized=True)
z.istft(3, 2, window=x[0].exp(), length=9), z.istft(3, 2, window=x[0].exp(), length=2)
z.istft(3, 2, window=x[0].exp(), center=False, return_complex=True), z.istft(3, 1, window=x[0].exp())
m.hann_window(5, dtype=real), m.hann_window(1, dtype=real), m.hamming_window(4, False, dtype=real)
m.blackman_window(6, dtype=real), m.bartlett_window(5, dtype=real), m.kaiser_window(4, dtype=real)
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("code", CASES)
def test_values_and_gradients(torch, code):
    found, expected = outcome(lightgrad, code), outcome(torch, code)
    assert len(found) == len(expected)
    assert_same(found, expected, 1e-6 if "1j" in code or "fft(i)" in code else 1e-8, code)
    assert_same(outcome(lightgrad, code, "float32", 0), outcome(torch, code, "float32", 0), 1e-4, code)


OPERANDS = (
    """
    z|z[0]|z, w|z, x|x, z|z[0], w[0]|z, 0|z, 2|x, 1j|z, (1, 0)|[z, w]|z, w, w|z, 0, i|z, 0, i, w|z, 0, i[0], w
    |z, x > 0|z, x > 0, 1j|z[None], 2|z[None], w[None]|z, i[0]|z, 0, 2, 1|x, dtype=z.dtype|(2,), dtype=z.dtype
""".replace("\n    ", "")
    .strip()
    .split("|")
)
# Their results are random or arbitrary, or they would change the interpreter's state.
UNCOMPARABLE = re.compile(
    "rand|empty|normal|uniform|seed|rng|^set_|backward|^(save|load|compile|new$)|eig|svd|dropout|ptr|lowrank"
    "|_mode|storage|^use_|autocast|^logical.*_$"
)


def calls():
    spaces = {f"m.{name}": getattr(lightgrad, name) for name in ("linalg", "fft", "special")}
    spaces |= {"m": lightgrad, "F": lightgrad.nn.functional}
    for prefix, space in spaces.items():
        for name in sorted(set(space.__all__) - set(lightgrad._SUBPACKAGES)):
            if name[0].islower() and callable(getattr(space, name)) and not UNCOMPARABLE.search(name):
                yield [f"{prefix}.{name}({operands})" for operands in OPERANDS]
    for name in sorted(set(dir(lightgrad.Tensor)) - set(lightgrad.__all__)):
        if name[0].islower() and callable(getattr(lightgrad.Tensor, name)) and not UNCOMPARABLE.search(name):
            yield [f"m.Tensor.{name}({operands})" for operands in OPERANDS if operands[0] in "zx"]


@pytest.mark.filterwarnings("ignore")
def test_every_function_agrees_or_refuses(torch):
    refusals = (RuntimeError, TypeError, ValueError, AttributeError, IndexError, BufferError)
    compared = 0
    for variants in calls():
        for code in variants:
            try:
                outcome(lightgrad, code, orders=0)
                expected = outcome(torch, code, orders=1)
            except refusals as error:
                if isinstance(error, UnsupportedError) and code is variants[0]:
                    break  # it has no rule
            else:
                assert_same(outcome(lightgrad, code, orders=1), expected, 1e-6, code)
                compared += 1
    assert compared > 400


def test_the_elementary_functions(torch):
    names = [*FROM_RESULT, *FROM_ARGUMENT, "rsqrt", "reciprocal", "sigmoid", "square"]
    code = f"[getattr(m, name)(z) for name in {names}]"
    assert_same(outcome(lightgrad, code), outcome(torch, code), 1e-8, code)


def test_extreme_values():
    z = lightgrad.tensor([3e30 + 4e30j, 3e-30 + 4e-30j])
    np.testing.assert_allclose(z.abs(), [5e30, 5e-30], rtol=1e-6)
    np.testing.assert_allclose(z / z.conj(), [-0.28 + 0.96j] * 2, rtol=1e-6)
    np.testing.assert_allclose(z.sgn(), [0.6 + 0.8j] * 2, rtol=1e-6)
    np.testing.assert_allclose(z[1].log1p().real, 3e-30, rtol=1e-6)
    assert lightgrad.tensor([complex(-4, 0.0), complex(-4, -0.0)]).sqrt().tolist() == [2j, -2j]
    large = lightgrad.tensor([89 + 0.8j, 200, -200 + 1j]).exp()
    np.testing.assert_allclose(large, [np.exp(89 + 0.8j), np.inf, 0], rtol=1e-6)
    zero = lightgrad.zeros(1, dtype=lightgrad.cfloat, requires_grad=True)
    (zero.abs() + zero.angle() + (zero.sgn() + zero**0 + zero**2).real).backward()
    assert zero.grad.tolist() == [0]


@pytest.mark.parametrize(
    ("code", "error", "says"),
    [
        ("z.relu()", UnsupportedError, "relu: not supported for complex"),
        ("z < w", UnsupportedError, "lt: not supported for complex"),
        ("z.floor_()", UnsupportedError, "floor"),
        ("x.mul_(z)", DTypeError, "does not fit"),
        ("x.fill_(1j)", DTypeError, "does not fit"),
        ("x @ z", DTypeError, "one dtype"),
        ("z @ w[:2]", ShapeError, r"\(3, 3\) and \(2, 3\)"),
        ("x[z]", IndexError, "complex128"),
        ("x.imag", DTypeError, "needs a complex"),
        ("m.view_as_complex(x[:, :2])", ShapeError, "even strides"),
        ("m.fft.rfft(z)", DTypeError, "needs a real"),
        ("m.fft.irfft(z[:, :1])", ShapeError, "points"),
        ("z.istft(4, 4, window=m.hann_window(4))", RuntimeError, "leave samples out"),
        ("z.sum().backward()", AutogradError, "must be real"),
        ("m.linalg.eigh(z + z.mH)[1].imag.sum().backward()", AutogradError, "phase"),
    ],
)
def test_refusals(code, error, says):
    with pytest.raises(error, match=says):
        outcome(lightgrad, code)


def test_conversions():
    values = Z.copy()
    z = lightgrad.from_numpy(values)
    z.imag = 0.5
    assert np.shares_memory(z.numpy(), values) and z[0, 0].item() == complex(z[0, 0]) == Z[0, 0].real + 0.5j
    assert (lightgrad.ones(3) * Z[0]).tolist() == (Z[0] * lightgrad.ones(3)).tolist() == Z[0].tolist()
    odd_strides = X[:, :2].view(complex)
    assert lightgrad.tensor(odd_strides).tolist() == odd_strides.tolist()
    assert repr(lightgrad.tensor([1.5 + 2j])) == "tensor([1.5000+2.0000j])"
    with pytest.warns(UserWarning, match="imaginary"):
        assert z.double().tolist() == Z.real.tolist()


def test_draws():
    normal, uniform = (draw(20_000, dtype=lightgrad.cfloat) for draw in (lightgrad.randn, lightgrad.rand))
    np.testing.assert_allclose([normal.real.var(), normal.imag.var(), uniform.imag.mean()], 0.5, atol=0.02)


@pytest.mark.parametrize("dtype", ["cfloat", "cdouble"])
@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_storing(tmp_path, dtype, suffix):
    z = lightgrad.nn.Parameter(lightgrad.tensor(Z, getattr(lightgrad, dtype)))
    lightgrad.save({"z": z, "row": z.detach()[1]}, path := tmp_path / f"state.{suffix}")
    for loaded in (lightgrad.load(path)["z"], pickle.loads(pickle.dumps(z)), copy.deepcopy(z)):
        assert (loaded.dtype, loaded.requires_grad, loaded.tolist()) == (z.dtype, True, z.tolist())


def test_a_conjugate_that_pytorch_put_off_is_loaded(torch):
    torch.save(torch.tensor(Z).conj(), file := io.BytesIO())
    file.seek(0)
    assert lightgrad.load(file).tolist() == Z.conj().tolist()


def test_gradcheck():
    z = lightgrad.tensor(Z[0], requires_grad=True)
    assert lightgrad.autograd.gradgradcheck(lambda z: z.exp() * z.conj(), (z,))
    assert not lightgrad.autograd.gradcheck(lambda z: z * z.imag.detach(), (z,), raise_exception=False)


@pytest.mark.parametrize("optimizer", ["SGD(p, 0.1, 0.9, weight_decay=0.1)", "AdamW(p)", "RMSprop(p)"])
def test_training_a_fourier_layer(torch, optimizer):
    def trained(m):
        layer = m.nn.Linear(3, 3, dtype=m.cdouble).double().to("cpu")
        layer.load_state_dict({"weight": m.tensor(Z), "bias": m.tensor(W[0])})
        stepper, signal = eval(f"m.optim.{optimizer}", {"m": m, "p": layer.parameters()}), m.tensor(SIGNAL)
        for _ in range(3):
            stepper.zero_grad()
            spectrum = m.zeros(2, 11, dtype=m.cdouble)
            spectrum[:, :3] = layer(m.fft.rfft(signal)[:, :3])
            m.fft.irfft(spectrum, 21).square().mean().backward()
            m.nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
            stepper.step()
            stepper.load_state_dict(stepper.state_dict())
        return layer.weight.detach().numpy()

    np.testing.assert_allclose(trained(lightgrad), trained(torch), rtol=1e-9)
