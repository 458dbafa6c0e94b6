"""Softmax and its logarithm."""

from lightgrad._core.ops import softmax as compiled
from lightgrad._declaring import op

softmax = op(compiled.softmax)
log_softmax = op(compiled.log_softmax)
