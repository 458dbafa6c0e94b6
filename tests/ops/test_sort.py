"""What the op table cannot say about sorting."""

import lightgrad


def test_changing_returned_indices_does_not_change_the_gradient():
    x = lightgrad.tensor([3.0, 1.0, 2.0], requires_grad=True)
    values, indices = x.sort()
    indices.zero_()
    values.backward(lightgrad.tensor([10.0, 20.0, 30.0]))
    assert x.grad.tolist() == [30, 10, 20]
