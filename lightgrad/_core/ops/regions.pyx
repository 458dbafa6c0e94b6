"""Gradients for parts of tensors: taking a part, putting one into zeros, and zeroing one.

These three linear maps are each other's derivatives. They serve slicing, writes through views, and views
whose base has been written to since they were made.
"""

cimport cython

from lightgrad.errors import ArgumentError, AutogradError, UnsupportedError

from lightgrad._core.kernels.array cimport compute_dtype, element_count, is_row_major, item_size
from lightgrad._core.kernels.codes cimport ADD, SUM
from lightgrad._core.kernels.table cimport Kernels
from lightgrad._core.ops.reduce cimport raw_reduce
from lightgrad._core.ops.views cimport new_view
from lightgrad._core.tape.actions cimport GradientSlots, Op
from lightgrad._core.tape.gradients cimport batch_axes, put_axis_first
from lightgrad._core.tape.observers cimport op_finished, op_started
from lightgrad._core.tape.recording cimport needs_grad, record, recording, tape_ops
from lightgrad._core.tensor.base cimport kernels_of, new_strided, raw_fill, tensor_over
from lightgrad._core.tensor.shapes cimport copy_layout, find_extent, overlaps_itself, same_strides, shape_of


cdef inline int64_t offset_unit(const Region* region) noexcept:
    return min(item_size(region.whole.dtype), item_size(region.part.dtype))


cdef int region_in_base(str op, TensorBase view, Region* region) except -1:
    cdef TensorBase base = view.base
    if view.generation != base.generation:
        raise AutogradError(f"{op}: the .data of this view's base was replaced; take the view again")
    if overlaps_itself(&base.array):
        raise AutogradError(
            f"{op}: cannot follow a write into a tensor of shape {shape_of(&base.array)} whose elements "
            f"share memory; clone() it first"
        )
    copy_layout(&region.whole, &base.array)
    copy_layout(&region.part, &view.array)
    region.offset = (view.array.data - base.array.data) // offset_unit(region)
    return 0


cdef void place_part(const Region* region, TensorBase whole, Array* part) noexcept:
    """Points `part` into `whole`, which is laid out like the region's model."""
    copy_layout(part, &region.part)
    part.data = whole.array.data
    if element_count(part) != 0:
        part.data += region.offset * offset_unit(region)


cdef TensorBase raw_remodelled(TensorBase x, const Region* region):
    cdef TensorBase whole = new_strided(&region.whole, x.array.dtype, x.buffer.device)
    kernels_of(x).copy(&whole.array, &x.array)
    return whole


cdef int raw_add_part(TensorBase whole, TensorBase addend, const Region* region) except -1:
    cdef Array part
    cdef int axis, repeated = 0
    place_part(region, whole, &part)
    for axis in range(part.ndim):
        if part.strides[axis] == 0 and part.shape[axis] > 1:  # the part was expanded
            repeated |= 1 << axis
            part.shape[axis] = 1
    if repeated:
        addend = raw_reduce(SUM, addend, repeated, True, addend.array.dtype, 1)
    return add_in_layers(kernels_of(whole), &part, &addend.array)


cdef int add_in_layers(const Kernels* kernels, const Array* part, const Array* addend) except -1:
    """Windows that overlap are added one position at a time, since no kernel writes twice to an address."""
    if not overlaps_itself(part):
        return kernels.binary(ADD, compute_dtype(part.dtype), part, part, addend)
    cdef Array layer = part[0], values = addend[0]
    cdef int axis = axis_to_peel(part)
    layer.shape[axis] = values.shape[axis] = 1
    for _ in range(part.shape[axis]):
        add_in_layers(kernels, &layer, &values)
        layer.data += part.strides[axis] * item_size(part.dtype)
        values.data += addend.strides[axis] * item_size(addend.dtype)
    return 0


cdef int axis_to_peel(const Array* part) except -1:
    """The shortest axis without which nothing overlaps, or failing that the shortest."""
    cdef Array rest
    cdef int axis
    choices = []
    for axis in range(part.ndim):
        rest = part[0]
        rest.shape[axis] = 1
        if part.shape[axis] > 1:
            choices.append((overlaps_itself(&rest), part.shape[axis], axis))
    return min(choices)[2]


cdef int raw_erase(TensorBase whole, const Region* region) except -1:
    cdef Array part
    place_part(region, whole, &part)
    return raw_fill(tensor_over(whole.buffer, &part), 0)


cdef class RegionOp(Op):
    cdef Region region

    cdef int record_with(self, const Region* region, TensorBase out, TensorBase x) except -1:
        copy_layout(&self.region.whole, &region.whole)
        copy_layout(&self.region.part, &region.part)
        self.region.offset = region.offset
        return record(self, out, x, None, None)

    cdef const Region* region_for(self, TensorBase grad, Region* repeated) noexcept:
        """The entry's own region, or for a batch of gradients, `repeated`: one after the other."""
        cdef int64_t first, end
        if not batch_axes(self, grad):
            return &self.region
        repeated[0] = self.region
        find_extent(&repeated.whole, &first, &end)
        put_axis_first(&repeated.whole, grad.array.shape[0], (end - first) // item_size(repeated.whole.dtype))
        put_axis_first(&repeated.part, grad.array.shape[0], (end - first) // item_size(repeated.part.dtype))
        return repeated


@cython.final
cdef class Slice(RegionOp):
    cdef int propagate(self, GradientSlots grads) except -1:
        if not grads.wants(self, 0):
            return 0
        # Adding into the sum so far keeps a loop over n rows linear in n.
        cdef TensorBase grad = grads.incoming(self, 0), total = grads.lend(self, 0)
        cdef Region repeated
        cdef const Region* region = self.region_for(grad, &repeated)
        if total is not None and is_row_major(&region.whole):
            return raw_add_part(total, grad, region)
        total = None
        return grads.add(self, 0, padded(grad, region))


cdef int record_view(TensorBase view, TensorBase whole, const Region* region) except -1:
    return (<Slice>Slice.__new__(Slice)).record_with(region, view, whole)


cdef TensorBase extracted(TensorBase whole, const Region* region):
    cdef bint in_place = same_strides(&whole.array, &region.whole)
    cdef TensorBase source = whole if in_place else raw_remodelled(whole, region)
    cdef Array part
    place_part(region, source, &part)
    # A copy has no entry, so as a base it would lose the gradient at the first write.
    cdef TensorBase out = new_view(whole, &part) if in_place else tensor_over(source.buffer, &part)
    if recording(whole, None, None):
        record_view(out, whole, region)
    return out


@cython.final
cdef class Pad(RegionOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        cdef Region repeated
        return extracted(grad, self.region_for(grad, &repeated))


cdef TensorBase padded(TensorBase part, const Region* region):
    cdef TensorBase out = new_strided(&region.whole, region.whole.dtype, part.buffer.device)
    raw_fill(out, 0)
    raw_add_part(out, part, region)
    if recording(part, None, None):
        (<Pad>Pad.__new__(Pad)).record_with(region, out, part)
    return out


@cython.final
cdef class Erase(RegionOp):
    cdef TensorBase derivative(self, int operand, TensorBase grad):
        return erased(grad, &self.region)


cdef TensorBase erased(TensorBase whole, const Region* region):
    cdef TensorBase out = raw_remodelled(whole, region)
    raw_erase(out, region)
    if recording(whole, None, None):
        (<Erase>Erase.__new__(Erase)).record_with(region, out, whole)
    return out


cdef bint covers(TensorBase whole, const Array* part) noexcept:
    """Whether `whole` has each element between its first and its last once, and `part` lies among them."""
    cdef int64_t first, end, part_first, part_end, shift = part.data - whole.array.data
    find_extent(&whole.array, &first, &end)
    find_extent(part, &part_first, &part_end)
    return (
        whole.array.dtype == part.dtype and not overlaps_itself(&whole.array)
        and end - first == element_count(&whole.array) * item_size(part.dtype)
        and (part_first == part_end or (first <= shift + part_first and shift + part_end <= end))
    )


def view_like(str op not None, TensorBase x not None, TensorBase alias not None):
    """A view of `x` with the layout of an alias of its buffer."""
    cdef double started = op_started()
    cdef TensorBase whole = x, out
    cdef Region region
    if alias.buffer is not x.buffer:
        raise ArgumentError(f"{op}: the alias is on other memory")
    if not covers(x, &alias.array):
        whole = x if x.base is None or x.base.buffer is not x.buffer else x.base
        if not covers(whole, &alias.array) or (recording(x, None, None) and not needs_grad(whole)):
            if recording(x, None, None):
                raise UnsupportedError(f"{op}: a gradient needs a dense tensor that holds the whole view")
            return alias
    out = new_view(x, &alias.array)
    if recording(x, None, None) and needs_grad(whole):
        copy_layout(&region.whole, &whole.array)
        copy_layout(&region.part, &out.array)
        region.offset = (out.array.data - whole.array.data) // item_size(out.array.dtype)
        record_view(out, whole, &region)
    op_finished(started, "Slice", out, x, None, None)
    return out


cdef int rebuild_view(object stale) except -1:
    """Derives a view anew from its base, whatever the grad mode: the base has a new entry."""
    cdef TensorBase view = <TensorBase>stale
    cdef Region region
    cdef bint sees_base = view.generation == view.base.generation or view.buffer is view.base.buffer
    if sees_base and not view.cut_off and view.base.entry is not None:
        region_in_base("view", view, &region)
        record_view(view, view.base, &region)
    view.recorded_writes = view.base.recorded_writes
    return 0


tape_ops.rebuild_view = rebuild_view
