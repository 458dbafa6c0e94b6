"""The pieces of `split`, `chunk` and `unbind` share one entry, and still behave like separate views."""

import pytest

import lightgrad

CUTS = {"unbind": lambda x: x.unbind(1), "chunk": lambda x: x.chunk(3, 1), "split": lambda x: x.split(1, 1)}


@pytest.mark.parametrize("name", CUTS)
def test_a_write_to_one_piece_leaves_the_others_their_gradients(name):
    def gradients(cut):
        leaf = lightgrad.arange(6.0).view(2, 3).requires_grad_()
        x = leaf * 2
        first, second, _ = cut(x)
        first.retain_grad()
        second.retain_grad()
        early = (second * 5).sum()
        first.mul_(3)
        (early + first.square().sum() + x.sum()).backward()
        return [each.grad.flatten().tolist() for each in (leaf, first, second)]

    assert gradients(CUTS[name]) == gradients(lambda x: [x[:, i] for i in range(3)])


@pytest.mark.parametrize("name", CUTS)
def test_each_piece_may_have_a_backward_pass_of_its_own(name):
    x = lightgrad.zeros(2, 3, requires_grad=True)
    for weight, piece in enumerate(CUTS[name](x)):
        (piece * weight).sum().backward()
    assert x.grad.tolist() == [[0, 1, 2]] * 2


def test_a_differentiable_gradient_of_many_pieces_is_made_once():
    x = lightgrad.ones(200, 4, requires_grad=True)
    total = sum(row.square().sum() for row in x.unbind())
    makers = []
    x.register_hook(lambda grad: makers.append(type(grad.grad_fn).__name__))
    lightgrad.autograd.grad(total, x, create_graph=True)
    assert makers == ["Stack"]
