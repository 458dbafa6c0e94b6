"""gradcheck and gradgradcheck pass what is right, and fail what is wrong."""

import numpy as np
import pytest

import lightgrad
from lightgrad.autograd import GradcheckError, gradcheck, gradgradcheck
from lightgrad.errors import ArgumentError, UnsupportedError
from tests.autograd.helpers import Cube, constant, leaf, random_leaf, with_backward

WRONG_BACKWARDS = {
    "factor": lambda x, grad: 3.05 * x**2 * grad,
    "ignores the seed": lambda x, grad: 3 * x**2,
    "nan": lambda x, grad: grad * np.nan,
    "none": lambda x, grad: None,
}


@pytest.mark.parametrize("fast_mode", [False, True])
class TestGradcheck:
    def test_passes_and_changes_nothing(self, fast_mode):
        a, b = random_leaf(2, 3), random_leaf(4, 3).T
        before, other_graph = a.tolist(), a.sin().sum()

        def function(a, b, power):
            return (a @ b) ** power, a[0], a.argmax(), a.detach() * 2

        with lightgrad.no_grad():
            assert gradcheck(function, (a, b, 2), fast_mode=fast_mode) is True
            assert gradgradcheck(function, (a, b, 3), fast_mode=fast_mode) is True
        assert a.tolist() == before and a.grad is None
        other_graph.backward()

    @pytest.mark.parametrize("shape", [(), (3,)])
    @pytest.mark.parametrize("backward", WRONG_BACKWARDS.values(), ids=WRONG_BACKWARDS)
    def test_fails(self, backward, shape, fast_mode):
        function, x = with_backward(backward), random_leaf(*shape).abs() + 1
        assert gradcheck(function, x, raise_exception=False, fast_mode=fast_mode) is False
        with pytest.raises(GradcheckError, match=r"output 0.* by input 0"):
            gradcheck(function, x, fast_mode=fast_mode)

    @pytest.mark.parametrize(
        "function", [lambda x: x.detach() * 2, lambda x: (-x).sqrt(), lambda x: x * np.inf]
    )
    def test_lost_gradient_nan_and_infinity_fail(self, function, fast_mode):
        assert not gradcheck(function, leaf([1, 2]), raise_exception=False, fast_mode=fast_mode)

    @pytest.mark.parametrize(
        "backward", [lambda x, grad: 3 * x.detach() ** 2 * grad, lambda x, grad: (3 * x**2 * grad).detach()]
    )
    def test_wrong_second_derivative(self, backward, fast_mode):
        assert gradcheck(with_backward(backward), leaf([1, 2]), fast_mode=fast_mode)
        with pytest.raises(GradcheckError, match="gradgradcheck"):
            gradgradcheck(with_backward(backward), leaf([1, 2]), fast_mode=fast_mode)

    def test_parameters_that_the_function_captures(self, fast_mode):
        layer, x = lightgrad.nn.Linear(3, 2).double(), random_leaf(4, 3).detach()
        assert gradcheck(lambda *_: layer(x).tanh(), tuple(layer.parameters()), fast_mode=fast_mode)

    def test_given_and_strided_seeds_and_empty_inputs(self, fast_mode):
        assert gradgradcheck(Cube.apply, random_leaf(3), constant([1, 2, 3]), fast_mode=fast_mode)
        assert gradgradcheck(
            Cube.apply, random_leaf(3), gen_non_contig_grad_outputs=True, fast_mode=fast_mode
        )
        assert gradcheck(Cube.apply, random_leaf(0, 2), fast_mode=fast_mode)

    def test_nondeterminism(self, fast_mode):
        noisy = with_backward(lambda x, grad: (3 * x**2 + 1e-7 * lightgrad.rand_like(x)) * grad)
        with pytest.raises(GradcheckError, match="second pass"):
            gradcheck(noisy, leaf([1, 2]), fast_mode=fast_mode)
        assert gradcheck(noisy, leaf([1, 2]), nondet_tol=1e-6, fast_mode=fast_mode)


def test_gradcheck_names_the_element():
    wrong = with_backward(lambda x, grad: 3 * x**2 * grad * constant([[1, 1], [2, 1]]))
    message = r"output 0\[1, 0\] by input 1\[1, 0\], backward gives 54 but finite differences give 27"
    with pytest.raises(GradcheckError, match=message):
        gradcheck(lambda label, x: wrong(x), ("label", leaf([[1, 2], [3, 4]])))


def test_gradcheck_refuses_what_it_cannot_check():
    with pytest.raises(ArgumentError, match="requires grad"):
        gradcheck(lightgrad.sin, constant([1]))
    with pytest.raises(ArgumentError, match="expanded"):
        gradcheck(lightgrad.sin, leaf([1]).expand(2))
    with pytest.raises(ArgumentError, match="no floating-point"):
        gradcheck(lambda x: x.item(), leaf([1]))
    with pytest.raises(UnsupportedError, match="check_forward_ad"):
        gradcheck(lightgrad.sin, leaf([1]), check_forward_ad=True)
    with pytest.warns(UserWarning, match="float64") as warned:
        assert gradcheck(lightgrad.sin, lightgrad.ones(1, requires_grad=True), eps=1e-2)
    assert warned[0].filename == __file__


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_floats_are_refused(check, dtype):
    x = lightgrad.ones(2, dtype=getattr(lightgrad, dtype), requires_grad=True)
    with pytest.raises(TypeError, match=f"input 0 is {dtype}, which is too coarse"):
        check(lightgrad.tanh, x)
