"""The tensors that an entry keeps for its derivative."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy, memset

from lightgrad.errors import AutogradError

from lightgrad._core.kernels.array cimport element_count, item_size
from lightgrad._core.kernels.devices cimport CPU
from lightgrad._core.tape.actions cimport USABLE
from lightgrad._core.tape.threads cimport ThreadState, grad_enabled, this_thread
from lightgrad._core.tensor cimport watching
from lightgrad._core.tensor.base cimport (
    BARE_NDARRAY, alias_of, empty_out, expect_tensor, raw_copy, raw_moved, raw_row_major,
)
from lightgrad._core.tensor.ids cimport box_id
from lightgrad._core.tensor.lifetime cimport may_join_cycle
from lightgrad._core.tensor.ring cimport append_link, remove_link
from lightgrad._core.tensor.shapes cimport copy_layout, same_shape, shape_of
from lightgrad._core.tensor.spares cimport Spares, TypeSlots, keep_spare, take_spare


@cython.final
@cython.no_gc_clear
cdef class SavedTensor(TensorBase):
    """A tensor's buffer, layout and edge as they were when an op read it, and the buffer's version then.

    It is a TensorBase so that a derivative can use it as an operand without making another object.
    """


cdef Spares spares
cdef void (*free_saved)(PyObject*) noexcept
free_saved = (<TypeSlots*>SavedTensor).tp_dealloc


cdef void destroy_saved(PyObject* dead) noexcept:
    remove_link(&(<SavedTensor>dead).buffer_link)
    if (<SavedTensor>dead).restore is None and (<SavedTensor>dead).fingerprint is None:
        empty_out(dead)
        if keep_spare(&spares, dead):
            return
    free_saved(dead)


(<TypeSlots*>SavedTensor).tp_dealloc = destroy_saved


cdef SavedTensor snapshot(TapeAction action, TensorBase x):
    cdef SavedTensor saved = (
        <SavedTensor>take_spare(&spares) if spares.count else SavedTensor.__new__(SavedTensor)
    )
    cdef TensorBase values = raw_copy(x, x.array.dtype) if x.origin == BARE_NDARRAY else x
    saved.uid = x.uid
    saved.origin = values.origin
    saved.output_index = x.output_index
    saved.is_output = x.entry is action
    if x.entry is not None and not saved.is_output:
        saved.entry = x.entry
        may_join_cycle(saved, &saved.collector_link)
    copy_layout(&saved.array, &values.array)
    cdef ThreadState state = this_thread()
    packer = state.packer
    if packer is None:
        saved.buffer = values.buffer
        saved.version = values.buffer.version
        append_link(&values.buffer.savers, &saved.buffer_link, saved)
    else:
        saved.place = values.buffer.device
        state.muted += 1  # a packer's own ops are no part of the program
        try:
            saved.restore = packer(alias_of(values))
        finally:
            state.muted -= 1
        may_join_cycle(saved, &saved.collector_link)
    return saved


cdef bytes fingerprint_of(TensorBase x):
    if x.buffer.device.type == "meta":
        return b""
    cdef TensorBase dense = raw_row_major(raw_moved(x, CPU), x.array.dtype)
    return bytes_checksum(dense.array.data, element_count(&dense.array) * item_size(dense.array.dtype))


cdef int fingerprint_saved(Buffer buffer) except -1:
    """Comes before a write through `.data`, so that backward can tell whether it changed what is needed."""
    cdef SavedTensor saved
    while buffer.savers.next != &buffer.savers:
        saved = <SavedTensor>buffer.savers.next.member
        remove_link(&saved.buffer_link)
        if saved.version == buffer.version:
            saved.fingerprint = fingerprint_of(saved)
    return 0


cdef bint has_same_values(SavedTensor saved) except -1:
    if watching.is_watched():
        watching.watcher.exposed(saved)
    return saved.fingerprint is not None and saved.fingerprint == fingerprint_of(saved)


cdef TensorBase checked(TapeAction action, SavedTensor saved):
    """The saved values, for reading only. Raises if they have been overwritten."""
    cdef TensorBase values
    if saved.restore is not None:
        values = alias_of(expect_tensor("backward", saved.restore()))
        if (
            not same_shape(&values.array, &saved.array) or values.array.dtype != saved.array.dtype
            or values.buffer.device is not saved.place
        ):
            raise AutogradError(
                f"backward: {action.label()} saved a tensor of shape {shape_of(&saved.array)}, but running "
                f"the function again gave another shape, dtype or device; it must do the same each time"
            )
        values.origin = saved.origin
        return values
    if saved.buffer.version != saved.version and not has_same_values(saved):
        raise AutogradError(
            f"backward: {action.label()} needs the old values of {box_id(saved.uid)}, of shape "
            f"{shape_of(&saved.array)}, but it was modified in place after the op ran "
            f"(version {saved.buffer.version}, not {saved.version})"
        )
    return saved


cdef TensorBase revived(TapeAction action, SavedTensor saved):
    """The saved values as a full tensor with its edge, so that ops on it are recorded."""
    cdef TensorBase x = alias_of(checked(action, saved))
    x.uid = saved.uid
    x.origin = saved.origin
    x.entry = action if saved.is_output else saved.entry
    x.output_index = saved.output_index
    may_join_cycle(x, &x.collector_link)
    return x


cdef int save(TapeAction action, int key, TensorBase x) except -1:
    """Keeps `x`, an operand or a result of the recorded `action`, under a small `key`. None is skipped."""
    if x is not None:
        saved = snapshot(action, x)
        Py_INCREF(saved)
        action.saved[key] = <PyObject*>saved
        action.saved_count = max(action.saved_count, key + 1)
    return 0


cdef TensorBase load(TapeAction action, int key):
    """What save() kept, or None."""
    if action.state != USABLE:
        action.check_usable()
    if action.saved[key] == NULL:
        return None
    saved = <SavedTensor>action.saved[key]
    return revived(action, saved) if grad_enabled() else checked(action, saved)


cdef enum:
    CHAINS = 8  # of multiplications, which the processor overlaps


cdef inline void absorb(uint64_t* chains, const char* block) noexcept nogil:
    cdef uint64_t word
    cdef int chain
    for chain in range(CHAINS):
        memcpy(&word, block + 8 * chain, 8)
        word = (chains[chain] ^ word) * 0x9E3779B97F4A7C15ULL
        chains[chain] = word << 29 | word >> 35  # or changes of sign alone would cancel in pairs


cdef bytes bytes_checksum(const char* data, Py_ssize_t size):
    cdef uint64_t chains[CHAINS]
    cdef char tail[8 * CHAINS]
    cdef Py_ssize_t done = 0
    memset(chains, 1, sizeof(chains))
    memset(tail, 0, sizeof(tail))
    while size - done >= 8 * CHAINS:
        absorb(chains, data + done)
        done += 8 * CHAINS
    if done < size:
        memcpy(tail, data + done, size - done)
    absorb(chains, tail)
    return (<char*>chains)[:sizeof(chains)]


def checksum(data):
    """Of contiguous bytes, at memory's speed: zlib's would add a seventh to a checkpointed step."""
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    try:
        return bytes_checksum(<const char*>view.buf, view.len)
    finally:
        PyBuffer_Release(&view)
