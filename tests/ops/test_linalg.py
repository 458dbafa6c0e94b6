"""What the op table cannot say about linear algebra."""

import numpy as np
import pytest

import lightgrad
from lightgrad.errors import AutogradError


def test_the_extra_singular_vectors_have_no_gradient():
    with pytest.raises(AutogradError, match="full_matrices"):
        lightgrad.linalg.svd(lightgrad.randn(4, 2, requires_grad=True)).U.sum().backward()


def test_linalg_errors_can_be_caught_as_in_pytorch_and_numpy():
    assert issubclass(lightgrad.linalg.LinAlgError, RuntimeError)
    assert issubclass(lightgrad.linalg.LinAlgError, np.linalg.LinAlgError)
