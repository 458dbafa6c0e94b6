"""Cross-entropy, the negative log-likelihood, and the losses that compare element by element."""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops import composed
from lightgrad.errors import ArgumentError, AutogradError, ShapeError

from lightgrad._core.kernels.array cimport Array, compute_dtype, element_count
from lightgrad._core.kernels.codes cimport BINARY_CROSS_ENTROPY, FLOAT64, INT64, LOSS_NAMES, DType, LossOp
from lightgrad._core.kernels.table cimport (
    REDUCE_MEAN, REDUCE_NONE, REDUCE_SUM, CrossEntropyProblem, LossProblem, NllProblem, Reduction,
)
from lightgrad._core.ops.elementwise_binary cimport scaled, times
from lightgrad._core.ops.operands cimport (
    as_rows, check_matches, expect_floating, flat_indices, new_rows, propagate_composed,
)
from lightgrad._core.ops.views cimport cast, with_axis
from lightgrad._core.tape.actions cimport GradientSlots, Op, read_operand_shape
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport needs_grad, record, recording
from lightgrad._core.tape.saving cimport load, save
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, alias_of, array_or_null, check_same_device, expect_tensor, kernels_of, new_filled, new_like,
    new_tensor, raw_row_major,
)
from lightgrad._core.tensor.shapes cimport (
    find_view_strides, has_shape, parse_int, same_shape, set_row_major, shape_of,
)


cdef dict REDUCTIONS = {"none": REDUCE_NONE, "mean": REDUCE_MEAN, "sum": REDUCE_SUM}
cdef list LOSSES = LOSS_NAMES.decode().split()
cdef list LOSS_TITLES = [name.title().replace("_", "") for name in LOSSES]


cdef Reduction parse_reduction(str op, object reduction) except *:
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise ArgumentError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return REDUCTIONS[reduction]


cdef TensorBase new_loss(TensorBase each, DType dtype, Reduction reduction):
    """Room for a loss for each element of a tensor, or for their reduction."""
    cdef Array scalar
    scalar.ndim = 0
    return new_tensor(&each.array if reduction == REDUCE_NONE else &scalar, dtype, each.buffer.device)


cdef inline TensorBase wide_row_major(TensorBase x):
    return raw_row_major(x, compute_dtype(x.array.dtype))


@cython.final
cdef class CrossEntropy(Op):
    cdef int64_t ignore_index
    cdef str reduction

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        if grad_enabled():
            settings = self.ignore_index, self.reduction
            return propagate_composed(self, grads, composed.cross_entropy, settings)
        cdef Array rows, grad_rows
        cdef TensorBase logits = as_rows(load(self, 0), &rows), stats = load(self, 2), count = load(self, 3)
        cdef TensorBase target = flat_indices("cross_entropy", "the target", load(self, 1))
        cdef TensorBase grad = raw_row_major(grads.incoming(self, 0), logits.array.dtype)
        cdef TensorBase grad_logits = new_rows(logits, &grad_rows)
        cdef CrossEntropyProblem problem = CrossEntropyProblem(
            &rows, &target.array, self.ignore_index, REDUCTIONS[self.reduction], &stats.array, &count.array
        )
        kernels_of(logits).cross_entropy_backward(&grad_rows, &grad.array, &problem)
        return grads.add(self, 0, grad_logits)


def cross_entropy(input, target, ignore_index, reduction):
    """-log_softmax(input)[target], for input (n, classes) and integer target (n,)."""
    cdef double started = op_started()
    cdef TensorBase logits = expect_floating("cross_entropy", "the input", input)
    cdef TensorBase labels = expect_tensor("cross_entropy", target)
    cdef int64_t ignored = parse_int("cross_entropy", "ignore_index", ignore_index)
    cdef Reduction mode = parse_reduction("cross_entropy", reduction)
    if logits.array.ndim != 2 or labels.array.ndim != 1 or labels.array.shape[0] != logits.array.shape[0]:
        raise ShapeError(
            f"cross_entropy: input {shape_of(&logits.array)} and target {shape_of(&labels.array)} are not "
            f"(n, classes) and (n,)"
        )
    check_same_device("cross_entropy", logits, labels)
    cdef Array rows, shaped
    cdef TensorBase dense = as_rows(logits, &rows), flat = flat_indices("cross_entropy", "the target", labels)
    place = logits.buffer.device
    shaped.ndim, shaped.shape[0], shaped.shape[1] = 2, rows.shape[0], 2
    cdef TensorBase stats = new_tensor(&shaped, compute_dtype(rows.dtype), place)
    cdef TensorBase loss = new_loss(labels, rows.dtype, mode)
    shaped.ndim = 0
    cdef TensorBase count = new_tensor(&shaped, INT64, place)
    cdef CrossEntropyProblem problem = CrossEntropyProblem(
        &rows, &flat.array, ignored, mode, &stats.array, &count.array
    )
    kernels_of(dense).cross_entropy(&loss.array, &problem)
    cdef CrossEntropy action
    if recording(logits, None, None):
        action = CrossEntropy.__new__(CrossEntropy)
        action.ignore_index, action.reduction = ignored, str(reduction)
        record(action, loss, logits, labels, None)
        save(action, 0, logits)
        save(action, 1, labels)
        save(action, 2, stats)
        save(action, 3, count)
    op_finished(started, "CrossEntropy", loss, logits, labels, None)
    return loss


cdef TensorBase around_classes(TensorBase x, Array* shown):
    """Shows (n, classes, ...) as (n, classes, inner). Keep the result, which may be a copy, while in use."""
    cdef int axis
    shown.dtype, shown.ndim = x.array.dtype, 3
    shown.shape[0], shown.shape[1], shown.shape[2] = x.array.shape[0], x.array.shape[1], 1
    for axis in range(2, x.array.ndim):
        shown.shape[2] *= x.array.shape[axis]
    if not find_view_strides(shown, &x.array):
        x = raw_row_major(x, x.array.dtype)
        set_row_major(shown)
    shown.data = x.array.data
    return x


@cython.final
cdef class NllLoss(Op):
    cdef int64_t ignore_index
    cdef Reduction reduction

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        if not grad_enabled():
            return nll_gradient(self, grad)
        # The loss is linear, so its slopes are constants.
        slopes = nll_gradient(self, new_filled(&grad.array, grad.array.dtype, grad.buffer.device, 1))
        return times(slopes, with_axis(grad, 1) if self.reduction == REDUCE_NONE else grad)


cdef TensorBase nll_gradient(NllLoss action, TensorBase grad):
    cdef Array shaped, shown
    read_operand_shape(action, 0, &shaped)
    cdef TensorBase target = raw_row_major(load(action, 0), INT64)
    cdef TensorBase weight = load(action, 1), total = load(action, 2)
    cdef TensorBase result = around_classes(new_tensor(&shaped, grad.array.dtype, grad.buffer.device), &shown)
    grad = raw_row_major(grad, shown.dtype)
    weight = None if weight is None else raw_row_major(weight, shown.dtype)
    cdef NllProblem problem = NllProblem(
        "nll_loss", &target.array, array_or_null(weight), action.ignore_index, action.reduction, &total.array
    )
    kernels_of(grad).nll_loss_backward(&shown, &grad.array, &problem)
    return result


cdef TensorBase class_weights(str op, object value, TensorBase x):
    cdef TensorBase weight = expect_tensor(op, value)
    if not has_shape(&weight.array, 1, &x.array.shape[1]):
        raise ShapeError(f"{op}: weight must have shape ({x.array.shape[1]},), got {shape_of(&weight.array)}")
    if needs_grad(weight):
        raise AutogradError(f"{op}: the class weights are not differentiable; pass weight.detach()")
    check_same_device(op, x, weight)
    return weight


cdef dict c_names = {}  # a replayed call keeps the pointer to its op's name


def nll_loss(str op not None, input, target, weight, ignore_index, reduction):
    """-weight[target] * input[target] in the wide type, for input (n, classes, ...) and target (n, ...)."""
    cdef int64_t ignored = parse_int(op, "ignore_index", ignore_index)
    cdef Reduction mode = parse_reduction(op, reduction)
    cdef TensorBase x = expect_floating(op, "the input", input), labels = expect_tensor(op, target)
    x = cast(x, compute_dtype(x.array.dtype))
    if not (
        x.array.ndim == labels.array.ndim + 1 > 1 and x.array.shape[0] == labels.array.shape[0]
        and shape_of(&x.array)[2:] == shape_of(&labels.array)[1:]
    ):
        raise ShapeError(f"{op}: target {shape_of(&labels.array)} does not fit input {shape_of(&x.array)}")
    if x.array.shape[1] == 0:
        raise ShapeError(f"{op}: there are no classes in shape {shape_of(&x.array)}")
    check_same_device(op, x, labels)
    cdef TensorBase weights = None if weight is None else class_weights(op, weight, x)

    cdef double started = op_started()
    cdef Array shown
    cdef bytes name = c_names.setdefault(op, op.encode())
    cdef TensorBase dense = around_classes(x, &shown), flat = flat_indices(op, "class indices", labels)
    cdef TensorBase wide_weights = None if weights is None else raw_row_major(weights, shown.dtype)
    cdef TensorBase loss = new_loss(labels, shown.dtype, mode), total = new_loss(labels, FLOAT64, REDUCE_SUM)
    cdef NllProblem problem = NllProblem(
        name, &flat.array, array_or_null(wide_weights), ignored, mode, &total.array
    )
    kernels_of(dense).nll_loss(&loss.array, &shown, &problem)
    cdef NllLoss action
    if recording(x, None, None):
        action = NllLoss.__new__(NllLoss)
        action.ignore_index, action.reduction = ignored, mode
        record(action, loss, x, labels, weights)
        save(action, 0, labels)
        save(action, 1, weights)
        save(action, 2, total)
    op_finished(started, "NllLoss", loss, x, labels, weights)
    return loss


@cython.final
cdef class ElementwiseLoss(Op):
    cdef LossOp op
    cdef double delta
    cdef Reduction reduction

    cdef str op_name(self):
        return LOSS_TITLES[<int>self.op]

    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef TensorBase x = load(self, 0), target = load(self, 1)
        if grad_enabled() or operand == 1 and self.op >= BINARY_CROSS_ENTROPY:
            if not grad_enabled():  # what was saved is no full Tensor then
                x, target = alias_of(x), alias_of(target)
            slope = composed.target_slope if operand == 1 else composed.input_slope
            grad = cast(grad, compute_dtype(grad.array.dtype))
            if self.reduction == REDUCE_MEAN:
                grad = scaled(grad, 1.0 / max(element_count(&x.array), 1))
            return times(slope(LOSSES[<int>self.op], x, target, self.delta), grad)
        if operand == 1:  # the others are symmetric
            x, target = target, x
        x, target, grad = wide_row_major(x), wide_row_major(target), wide_row_major(grad)
        cdef TensorBase result = new_like(x)
        cdef LossProblem problem = LossProblem(self.op, &x.array, &target.array, self.delta, self.reduction)
        kernels_of(x).elementwise_loss_backward(&result.array, &grad.array, &problem)
        return result


def elementwise_loss(str op not None, input, target, reduction, double delta=1):
    """The function of nn.functional named `op`, for operands of one shape and floating type."""
    cdef double started = op_started()
    cdef LossOp code = <LossOp><int>LOSSES.index(op)
    cdef Reduction mode = parse_reduction(op, reduction)
    cdef TensorBase a = expect_floating(op, "the input", input), b = expect_tensor(op, target)
    check_matches(op, "the target", b, "the input", a)
    if not same_shape(&a.array, &b.array):
        raise ShapeError(f"{op}: the target must have shape {shape_of(&a.array)}, got {shape_of(&b.array)}")
    cdef TensorBase x = wide_row_major(a), wanted = wide_row_major(b), loss = new_loss(x, x.array.dtype, mode)
    cdef LossProblem problem = LossProblem(code, &x.array, &wanted.array, delta, mode)
    kernels_of(x).elementwise_loss(&loss.array, &problem)
    loss = raw_row_major(loss, a.array.dtype)
    cdef ElementwiseLoss action
    if recording(a, b, None):
        action = ElementwiseLoss.__new__(ElementwiseLoss)
        action.op, action.delta, action.reduction = code, delta, mode
        record(action, loss, a, b, None)
        save(action, 0, a)
        save(action, 1, b)
    op_finished(started, LOSS_TITLES[<int>code], loss, a, b, None)
    return loss
