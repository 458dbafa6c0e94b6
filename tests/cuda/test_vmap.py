"""Products with expanded factors, outer products and batched passes reach the GPU's kernels in new forms."""

import numpy as np

import lightgrad
from lightgrad import func


def test_per_sample_gradients_and_jacobians_agree_with_the_cpu():
    def results(device):
        rng = np.random.default_rng(0)
        w, x = (
            lightgrad.tensor(rng.normal(size=s), lightgrad.float32, device=device) for s in ((3, 3), (4, 3))
        )

        def f(w, x):
            return w @ lightgrad.nn.functional.linear(x, w).tanh()

        gradients = func.vmap(func.grad(lambda w, x: f(w, x).sum()), (None, 0))(w, x)
        return gradients.cpu(), func.vmap(func.jacrev(f, 1), (None, 0))(w, x).cpu()

    lightgrad.testing.assert_close(results("cuda"), results("cpu"))
