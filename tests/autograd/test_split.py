"""The pieces of a split share one entry on the tape."""

import lightgrad


def test_unused_pieces_get_zeros_and_call_no_hook():
    x = lightgrad.randn(2, 5, requires_grad=True)
    first, second, third = x.split([1, 2, 2], 1)
    first.register_hook(lambda grad: 2 * grad)
    second.register_hook(lambda grad: 1 / 0)
    (first.sum() + 3 * third.sum()).backward()
    assert x.grad.tolist() == [[2, 0, 0, 3, 3]] * 2


def test_a_write_to_one_piece_leaves_the_others_their_gradients():
    x = lightgrad.randn(4, requires_grad=True)
    first, second = x.clone().chunk(2)
    earlier = first.sum()
    second.mul_(5)
    (earlier + first.sum() + second.sum()).backward()
    assert x.grad.tolist() == [2, 2, 5, 5]
