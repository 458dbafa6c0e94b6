"""A fused layer gives what the layer and its batch norm gave."""

import pytest

import lightgrad as lg
from lightgrad import nn
from lightgrad.errors import ArgumentError
from lightgrad.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", [nn.Linear, nn.Conv1d, nn.ConvTranspose1d])
def test_fusing_keeps_the_result(kind, bias):
    sizes = () if kind is nn.Linear else (2,)
    pair, x = (
        nn.Sequential(kind(2, 3, *sizes, bias=bias), nn.BatchNorm1d(3, affine=bias)),
        lg.randn(4, 2, *sizes),
    )
    for parameter in pair.parameters():
        nn.init.normal_(parameter)
    pair(x)
    with pytest.raises(ArgumentError, match="eval mode"):
        fuse_conv_bn_eval(*pair)
    pair.eval()
    fused = fuse_conv_bn_eval(*pair, kind is nn.ConvTranspose1d) if sizes else fuse_linear_bn_eval(*pair)
    lg.testing.assert_close(fused(x), pair(x))
