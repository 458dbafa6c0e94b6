"""All that the core asks of the device. lightgrad/_core/kernels/table.pxd has each kernel's contract."""

# ruff: noqa: F401
import cupy

from lightgrad.cuda._arrays import host_call
from lightgrad.cuda._attention import attention, attention_backward
from lightgrad.cuda._conv import conv, conv_input_gradient, conv_weight_gradient
from lightgrad.cuda._elementwise import apply, binary, copy, ternary, where, with_numbers
from lightgrad.cuda._index import locate, put, take
from lightgrad.cuda._linalg import cholesky, cholesky_backward, lu_factor, lu_solve, solve_triangular
from lightgrad.cuda._loss import (
    cross_entropy,
    cross_entropy_backward,
    elementwise_loss,
    elementwise_loss_backward,
    nll_loss,
    nll_loss_backward,
)
from lightgrad.cuda._matmul import gemm
from lightgrad.cuda._memory import allocate, download, synchronize, upload
from lightgrad.cuda._norm import channel_norm, channel_norm_backward, rms_norm, rms_norm_backward
from lightgrad.cuda._optimizer import adam, clip, joint_norm
from lightgrad.cuda._pooling import average_pool, average_pool_backward, max_pool, max_pool_backward
from lightgrad.cuda._random import bernoulli, draw, dropout, integers
from lightgrad.cuda._rectify import rectify, rectify_backward
from lightgrad.cuda._recurrent import recurrent, recurrent_backward
from lightgrad.cuda._reduce import reduce
from lightgrad.cuda._rope import rope
from lightgrad.cuda._scan import product_backward, scan
from lightgrad.cuda._softmax import softmax, softmax_backward
from lightgrad.cuda._sort import first_extreme, first_in_order
from lightgrad.cuda._steps import prepare
from lightgrad.cuda._swiglu import swiglu, swiglu_backward
from lightgrad.cuda._views import Number, View

get_current_stream, launchKernel = cupy.cuda.get_current_stream, cupy.cuda.driver.launchKernel
# The driver launches only on a thread with a context, which this call gives it, as in CuPy's own launches.
enter_thread = cupy.cuda.runtime.memGetInfo
