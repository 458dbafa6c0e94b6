"""Reading, overwriting and adding at selected places: the ops behind every use of an index array.

A Selection turns indices into checked offsets. `take` and adding `put` are each other's derivatives.
"""

cimport cython
from libc.stdint cimport int64_t

from lightgrad._core.ops.views import permute
from lightgrad._core.ops.writes import begin_raw_write
from lightgrad.errors import DeviceError, DTypeError, OutOfRangeError, ShapeError

from lightgrad._core.interop cimport expect_operand, note_read
from lightgrad._core.kernels.array cimport Array, element_count, is_inexact, is_row_major
from lightgrad._core.kernels.codes cimport BOOL, EQ, INT32, INT64
from lightgrad._core.kernels.devices cimport CPU, device
from lightgrad._core.kernels.dtypes cimport dtype_of
from lightgrad._core.kernels.table cimport Picks
from lightgrad._core.ops.elementwise_binary cimport raw_binary, selected
from lightgrad._core.ops.operands cimport check_matches, flat_indices
from lightgrad._core.ops.slicing cimport basic_index
from lightgrad._core.ops.views cimport copied
from lightgrad._core.ops.writes cimport write
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport record, recording
from lightgrad._core.tape.threads cimport grad_enabled
from lightgrad._core.tensor.base cimport (
    TensorBase, array_or_null, check_same_device, expect_tensor, kernels_of, new_filled, new_like, new_tensor,
    raw_copy, raw_moved, tensor_over,
)
from lightgrad._core.tensor.shapes cimport (
    append_axis, broadcast_shapes, broadcasts_to, check_ndim, copy_layout, find_view_strides, may_overlap,
    parse_axis, parse_int, same_shape, set_row_major, shape_of,
)

cdef str OUT_OF_RANGE = ": index {index} is out of range for size {size}"
cdef str NO_SUCH_ROW = "embedding: index {index} is out of range for a table of {size} rows"
cdef slice EVERYTHING = slice(None)

cdef inline TensorBase nowhere():
    return expect_operand("index", -1, INT64)


@cython.final
cdef class Selection:
    """Some places in any tensor of one shape on one device, whatever its strides."""

    # In range, and nobody else's. They are not a saved tensor, because a checkpoint would make them again,
    # perhaps from an index that has changed.
    cdef TensorBase offsets
    cdef int axis, span  # as in Picks
    # Three shapes. The kernels see the result as `picked`, in which the index has a single axis.
    cdef Array table, result, picked

    @property
    def shape(self):
        return shape_of(&self.result)

    cdef int describe(self, TensorBase x, Array* table, Picks* picks) except -1:
        """A kernel's arguments for these places in x."""
        if (
            self.offsets is None or not same_shape(&x.array, &self.table)
            or x.buffer.device is not self.offsets.buffer.device
        ):
            raise ShapeError(f"index: the tensor no longer has shape {shape_of(&self.table)} and its device")
        as_vector(table, &x.array)
        picks.offsets, picks.axis, picks.span = &self.offsets.array, self.axis, self.span
        return 0

    cdef Selection with_offsets(self, TensorBase offsets):
        cdef Selection other = Selection.__new__(Selection)
        other.offsets, other.axis, other.span = offsets, self.axis, self.span
        other.table, other.result, other.picked = self.table, self.result, self.picked
        return other

    cdef Selection last_writes(self):
        """Without the picks that a later one overwrites: each writes its number, and sees if it stays."""
        if element_count(&self.picked) == 0:
            return self
        cdef device place = self.offsets.buffer.device
        cdef Picks picks = Picks(&self.offsets.array, self.axis, 1)
        cdef Array shaped, table
        shaped.ndim, shaped.shape[0], shaped.shape[1], shaped.shape[2] = 3, 1, self.picked.shape[self.axis], 1
        cdef TensorBase ones = new_filled(&shaped, INT64, place, 1), numbers = new_like(ones)
        place.kernels.scan(&numbers.array, &ones.array, False)
        copy_layout(&shaped, &self.offsets.array)
        shaped.data = numbers.array.data
        cdef int axis
        for axis in range(shaped.ndim):
            shaped.strides[axis] = axis == self.axis
        numbers = tensor_over(numbers.buffer, &shaped)
        as_vector(&table, &self.table)
        shaped.shape[self.axis] = count_places(&table, self.axis, self.span)
        cdef TensorBase board = new_tensor(&shaped, INT64, place), stayed = new_like(self.offsets)
        place.kernels.put(&board.array, &numbers.array, &picks)
        place.kernels.take(&stayed.array, &board.array, &picks)
        return self.with_offsets(selected(raw_binary(EQ, stayed, numbers), self.offsets, nowhere()))


cdef inline void as_vector(Array* array, const Array* given) noexcept:
    """As in PyTorch, a 0-d tensor passes for a vector of one element."""
    copy_layout(array, given)
    if array.ndim == 0:
        append_axis(array, 1, 1)


cdef inline int64_t count_places(const Array* table, int axis, int span) noexcept:
    cdef int64_t count = 1
    for axis in range(axis, axis + span):
        count *= table.shape[axis]
    return count


# Selections

cdef TensorBase index_for(str op, TensorBase x, TensorBase index):
    """An index may come from the CPU."""
    if index.buffer.device is not x.buffer.device and index.buffer.device is not CPU:
        raise DeviceError(
            f"{op}: the index is on {index.buffer.device}, but the tensor is on {x.buffer.device}"
        )
    note_read(index)
    return index


cdef TensorBase long_index_for(str op, TensorBase x, object value):
    cdef TensorBase index = expect_tensor(op, value)
    if index.array.dtype != INT64 and index.array.dtype != INT32 and element_count(&index.array):
        raise DTypeError(f"{op}: the index must be int64 or int32, not {dtype_of(index.array.dtype)}")
    return index_for(op, x, index)


cdef TensorBase located(TensorBase index, const Array* shaped, device place, TensorBase outer, int64_t size,
                        bint from_end, str complaint):
    """The offsets for an index that broadcasts to `shaped`."""
    cdef TensorBase dense = raw_moved(index, place)
    if dense.array.dtype != INT64 or not (same_shape(&dense.array, shaped) and is_row_major(&dense.array)):
        index, dense = dense, new_tensor(shaped, INT64, place)
        place.kernels.copy(&dense.array, &index.array)
    cdef TensorBase offsets = new_like(dense)
    place.kernels.locate(&offsets.array, array_or_null(outer), &dense.array, size, from_end, complaint)
    return offsets


cdef Selection whole_slices(str op, const Array* given, int axis, int span, TensorBase offsets):
    """The shape of the new `offsets` takes the place of the `span` axes from `axis` on."""
    cdef Selection made = Selection.__new__(Selection)
    cdef Array table
    cdef int own, other
    copy_layout(&made.table, given)
    as_vector(&table, given)
    check_ndim(op, table.ndim - span + offsets.array.ndim)
    for own in range(table.ndim):
        if own == axis:
            for other in range(offsets.array.ndim):
                append_axis(&made.result, offsets.array.shape[other], 0)
            append_axis(&made.picked, element_count(&offsets.array), 0)
        elif not axis < own < axis + span:
            append_axis(&made.result, table.shape[own], 0)
            append_axis(&made.picked, table.shape[own], 0)
    offsets.array.ndim = made.picked.ndim
    for own in range(made.picked.ndim):
        offsets.array.shape[own] = made.picked.shape[own] if own == axis else 1
    set_row_major(&offsets.array)
    made.offsets, made.axis, made.span = offsets, axis, span
    return made


def slices(str op not None, input, dim, index, bint from_end=False):
    """The slices along `dim` at the positions in a vector."""
    cdef TensorBase x = expect_tensor(op, input), picks = long_index_for(op, x, index)
    dim = parse_int(op, "dim", dim)  # before looking at x, which an `__index__` could change
    cdef Array given = x.array, table, shaped
    as_vector(&table, &given)
    as_vector(&shaped, &picks.array)
    cdef int axis = parse_axis(op, dim, table.ndim)
    if shaped.ndim > 1:
        raise ShapeError(f"{op}: the index must be a vector, got shape {shape_of(&shaped)}")
    picks = located(picks, &shaped, x.buffer.device, None, table.shape[axis], from_end, op + OUT_OF_RANGE)
    return whole_slices(op, &given, axis, 1, picks)


def elements(str op not None, input, dim, index, bint from_end=False):
    """For each element of the index, the place with its value along `dim` and its own position elsewhere."""
    cdef TensorBase x = expect_tensor(op, input), picks = long_index_for(op, x, index)
    dim = parse_int(op, "dim", dim)
    cdef Selection made = Selection.__new__(Selection)
    cdef Array table, distinct
    copy_layout(&made.table, &x.array)
    copy_layout(&made.result, &picks.array)
    as_vector(&made.picked, &picks.array)
    as_vector(&distinct, &picks.array)
    as_vector(&table, &x.array)
    made.axis, made.span = parse_axis(op, dim, table.ndim), 1
    cdef bint fits = distinct.ndim == table.ndim
    cdef int axis
    for axis in range(table.ndim if fits else 0):
        if axis != made.axis:
            fits &= distinct.shape[axis] <= table.shape[axis]
            if distinct.strides[axis] == 0:  # an expanded index picks whole slices
                distinct.shape[axis] = min(distinct.shape[axis], 1)
    if not fits:
        raise ShapeError(f"{op}: index {shape_of(&made.result)} does not fit input {shape_of(&made.table)}")
    made.offsets = located(
        tensor_over(picks.buffer, &distinct), &distinct, x.buffer.device, None, table.shape[made.axis],
        from_end, op + OUT_OF_RANGE,
    )
    return made


def true_places(xp, mask):
    return (xp.flatnonzero(mask),)


cdef TensorBase places_in_mask(TensorBase mask, const Array* table, int axis):
    cdef int own
    for own in range(mask.array.ndim):
        if mask.array.shape[own] != table.shape[axis + own]:
            raise OutOfRangeError(
                f"index: a mask of shape {shape_of(&mask.array)} does not fit shape {shape_of(table)} at "
                f"dim {axis}"
            )
    return kernels_of(mask).host_call(true_places, (mask,))[0]


cdef inline int axes_covered(TensorBase item) noexcept:
    return item.array.ndim if item.array.dtype == BOOL else 1


cdef inline bint is_everything(slice item) except -1:
    return item.start is None and item.stop is None and item.step is None


cdef TensorBase basic_part(TensorBase x, tuple items, int* unnamed):
    """x under the ints, slices and Nones of an index. An Ellipsis stands for `unnamed` axes."""
    cdef list basic = []
    cdef Py_ssize_t named = 0, ellipses = 0
    cdef bint changes = False
    cdef int covered
    for item in items:
        if isinstance(item, TensorBase):
            covered = axes_covered(item)
            basic += [EVERYTHING] * covered if covered else [None]  # a 0-d mask selects from a new axis
            changes |= covered == 0
        else:
            basic.append(item)
            covered = item is not None and item is not Ellipsis
            ellipses += item is Ellipsis
            changes |= item is not Ellipsis and not (type(item) is slice and is_everything(item))
        named += covered
    unnamed[0] = x.array.ndim - named
    if changes or unnamed[0] < 0 or ellipses > 1:
        return expect_tensor("index", basic_index(x, tuple(basic)))
    return x


def subscripted(input, tuple items not None):
    """For an index of ints, slices, None, Ellipsis, masks and integer tensors: a view and a Selection in it.

    The view is what the basic items leave: as in PyTorch, they apply first. Without tensors, the Selection
    is None.
    """
    cdef int unnamed = 0, axis = 0, span, first
    cdef TensorBase view = basic_part(expect_tensor("index", input), items, &unnamed), index, offsets = None
    cdef Array table = view.array, common, before
    cdef list indices = [], sizes = [], axes = []
    common.ndim = 0
    for item in items:
        if not isinstance(item, TensorBase):
            axis += unnamed if item is Ellipsis else <int>(item is None or type(item) is slice)
            continue
        index = index_for("index", view, item)
        span = max(axes_covered(index), 1)
        if is_inexact(index.array.dtype) or not 0 <= axis <= table.ndim - span:
            raise OutOfRangeError(f"index: {dtype_of(index.array.dtype)} cannot index dim {axis}")
        if index.array.dtype == BOOL:
            index = places_in_mask(index, &table, axis)
        indices.append(index)
        sizes.append(count_places(&table, axis, span))
        for first in range(axis, axis + span):
            axes.append(first)
        axis += span
        copy_layout(&before, &common)
        try:
            broadcast_shapes("index", &common, &before, &index.array)
        except ShapeError:
            shapes = [shape_of(&(<TensorBase>x).array) for x in indices]
            raise OutOfRangeError(f"index: arrays of shapes {shapes} do not broadcast") from None
    if not indices:
        return view, None
    for axis in range(len(indices)):
        offsets = located(
            indices[axis], &common, view.buffer.device, offsets, sizes[axis], True, "index" + OUT_OF_RANGE
        )
    # The arrays' common shape stands where they stood if they are neighbours, and else in front.
    first, span = axes[0], len(axes)
    if axes[span - 1] - first >= span:
        view = permute(view, axes + [axis for axis in range(table.ndim) if axis not in axes])
        table, first = view.array, 0
    return view, whole_slices("index", &table, first, span, offsets)


def check_range(str op not None, index, int64_t size):
    """Refuses integers outside [0, size). A GPU raises at the next read."""
    cdef TensorBase flat = flat_indices(op, "the index", expect_tensor(op, index))
    note_read(index)
    located(flat, &flat.array, flat.buffer.device, None, max(size, 0), False, op + OUT_OF_RANGE)


# The ops

@cython.final
cdef class Take(Op):
    cdef Selection selection

    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        cdef TensorBase grad = grads.incoming(self, 0), total = grads.lend(self, 0)
        if total is not None:
            return raw_put(total, self.selection, grad, True)
        total = new_filled(&self.selection.table, grad.array.dtype, grad.buffer.device, 0)
        raw_put(total, self.selection, grad, True)
        if recording(grad, None, None):
            record_put(total, self.selection, grad, True)
        return grads.add(self, 0, total)


@cython.final
cdef class Put(Op):
    """The operands are the tensor's old value, and what was written or added."""

    cdef Selection selection
    cdef bint adding

    cdef int propagate(self, GradientSlots grads) except -1:
        cdef Selection sources
        if grads.wants(self, 1):
            sources = self.selection if self.adding else self.selection.last_writes()
            grads.add(self, 1, taken(grads.incoming(self, 0), sources, sources))
        if not grads.wants(self, 0):
            return 0
        if self.adding:
            return grads.add(self, 0, grads.incoming(self, 0))
        # Zeroing in place keeps a loop that fills n rows linear in n.
        cdef TensorBase rest = grads.incoming(self, 0) if grad_enabled() else grads.incoming_owned(self, 0)
        if grad_enabled():
            rest = copied(rest, rest.array.dtype)
        cdef Array scalar
        scalar.ndim = 0
        put("backward", rest, self.selection, new_filled(&scalar, rest.array.dtype, rest.buffer.device, 0))
        return grads.add(self, 0, rest)


cdef TensorBase taken(TensorBase x, Selection selection, Selection differentiable):
    cdef double started = op_started()
    cdef TensorBase out = new_tensor(&selection.result, x.array.dtype, x.buffer.device)
    cdef Array table, picked
    cdef Picks picks
    selection.describe(x, &table, &picks)
    copy_layout(&picked, &selection.picked)
    picked.data, picked.dtype = out.array.data, out.array.dtype
    set_row_major(&picked)
    kernels_of(x).take(&picked, &table, &picks)
    cdef Take action
    if recording(x, None, None):
        action = Take.__new__(Take)
        action.selection = differentiable
        record(action, out, x, None, None)
    op_finished(started, "Take", out, x, None, None)
    return out


cdef int raw_put(TensorBase target, Selection selection, TensorBase values, bint adding) except -1:
    cdef Array table, spread, picked
    cdef Picks picks
    if not broadcasts_to(values.array.ndim, values.array.shape, &selection.result):
        raise ShapeError(f"index: shape {shape_of(&values.array)} does not broadcast to {selection.shape}")
    cdef int axis, lead = selection.result.ndim - values.array.ndim
    copy_layout(&spread, &selection.result)
    for axis in range(spread.ndim):
        spread.strides[axis] = (
            values.array.strides[axis - lead] if axis >= lead and values.array.shape[axis - lead] > 1 else 0
        )
    spread.data, spread.dtype = values.array.data, values.array.dtype
    copy_layout(&picked, &selection.picked)
    if (
        not find_view_strides(&picked, &spread) or (adding and not is_row_major(&picked))
        or may_overlap(&target.array, &values.array)
    ):
        values = raw_copy(tensor_over(values.buffer, &spread), spread.dtype)
        set_row_major(&picked)
    picked.data, picked.dtype = values.array.data, values.array.dtype
    selection.describe(target, &table, &picks)
    if adding:
        return kernels_of(target).put_add(&table, &picked, &picks)
    return kernels_of(target).put(&table, &picked, &picks)


cdef int record_put(TensorBase target, Selection selection, TensorBase values, bint adding) except -1:
    cdef Put action = Put.__new__(Put)
    action.selection, action.adding = selection, adding
    record(action, target, target, values, None)
    target.recorded_writes += 1
    return 0


def take(input, Selection selection not None):
    """A copy of the selected elements."""
    return taken(expect_tensor("index", input), selection, selection)


def put(str op not None, input, Selection selection not None, values, bint adding=False):
    """Writes or adds `values`, which broadcast, at the selected places of the tensor itself.

    Of several writes to one place, the last wins, and it alone gets the gradient.
    """
    cdef TensorBase target = expect_tensor(op, input), source = expect_tensor(op, values)
    check_matches(op, "the source", source, "the tensor", target)
    cdef bint recorded = not begin_raw_write(op, target, source)
    if recorded and target.base is not None:  # its base's gradient is known only for a write to all of it
        write(op, target, put(op, copied(target, target.array.dtype), selection, source, adding))
        return target
    cdef double started = op_started()
    target.buffer.version += recorded
    raw_put(target, selection, source, adding)
    if recorded:
        record_put(target, selection, source, adding)
    op_finished(started, "Put", target, source, None, None)
    return target


def embedding(input, weight, padding_idx):
    """weight[input], for weight (count, dim). The row `padding_idx` gets no gradient."""
    cdef TensorBase index = expect_tensor("embedding", input), table = expect_tensor("embedding", weight)
    cdef int64_t padding = 0 if padding_idx is None else parse_int("embedding", "padding_idx", padding_idx)
    note_read(index)
    if table.array.ndim != 2:
        raise ShapeError(f"embedding: the weight must be (count, dim), got shape {shape_of(&table.array)}")
    cdef Array given = table.array
    cdef int64_t count = given.shape[0]
    if padding_idx is not None and not -count <= padding < count:
        raise OutOfRangeError(f"embedding: padding_idx {padding} is out of range for {count} rows")
    check_same_device("embedding", table, index)
    if is_inexact(index.array.dtype) or index.array.dtype == BOOL:
        raise DTypeError(f"embedding: the input must be integers, not {dtype_of(index.array.dtype)}")
    offsets = located(index, &index.array, table.buffer.device, None, count, False, NO_SUCH_ROW)
    cdef Selection rows = whole_slices("embedding", &given, 0, 1, offsets)
    if padding_idx is None or not recording(table, None, None):
        return taken(table, rows, rows)
    is_padding = raw_binary(EQ, offsets, expect_operand("embedding", (padding + count) % count, INT64))
    return taken(table, rows, rows.with_offsets(selected(is_padding, nowhere(), offsets)))
