"""The steps of a program, apart from kernels. A Form is all that steps share: everything but addresses."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.string cimport memcmp, memcpy, memset

from lightgrad._core.kernels.array cimport item_size
from lightgrad._core.kernels.devices cimport device
from lightgrad._core.tensor.base cimport TensorBase, kernels_of, raw_copy, tensor_over
from lightgrad._core.tensor.shapes cimport copy_layout, find_extent, same_shape
from lightgrad._core.tensor.storage cimport Buffer, new_buffer


@cython.final
cdef class Vector:
    """Bytes that grow at the end."""

    def __cinit__(self):
        self.grow(0)

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef void* grow(self, int64_t nbytes) except NULL:
        """Adds zeros, and gives their address."""
        cdef int64_t capacity = 64 + self.size + self.size // 2 + nbytes
        cdef void* moved
        if self.size + nbytes >= self.capacity:
            moved = PyMem_Realloc(self.data, capacity)
            if moved == NULL:
                raise MemoryError("compile: cannot allocate the recording")
            self.data, self.capacity = <char*>moved, capacity
        self.size += nbytes
        return memset(self.data + self.size - nbytes, 0, nbytes)

    cdef int push(self, int64_t word) except -1:
        (<int64_t*>self.grow(8))[0] = word
        return 0


@cython.final
cdef class Frame:
    """One run of a program."""

    def __dealloc__(self):
        PyMem_Free(self.bases)

    cdef int place(self, int64_t base, object buffer, int64_t offset) except -1:
        self.buffers[base] = buffer
        self.bases[base] = (<Buffer>buffer).data + offset
        return 0


cdef class Form:
    def __dealloc__(self):
        PyMem_Free(self.arrays)

    cdef int reserve(self, int count) except -1:
        self.arrays = <Array*>PyMem_Calloc(count + 1, sizeof(Array) + sizeof(Operand))
        if self.arrays == NULL:
            raise MemoryError("compile: cannot allocate the recording")
        self.count, self.operands = count, <Operand*>(self.arrays + count)
        return 0

    cdef void describe(self, int operand, const Array* array, bint written) noexcept:
        copy_layout(&self.arrays[operand], array)
        find_extent(array, &self.operands[operand].first, &self.operands[operand].end)
        self.operands[operand].written = written

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        return 0


cdef object tensor_at(Frame frame, Ref ref, const Array* layout):
    cdef TensorBase x = tensor_over(<Buffer>frame.buffers[number_of(ref)], layout)
    x.array.data = address_of(frame.bases, ref)
    return x


@cython.final
cdef class Check(Form):
    """Python read this element, and went on from its value."""

    cdef char expected[16]

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        return BAIL if memcmp(address_of(frame.bases, refs[0]), self.expected, self.operands[0].end) else 0


cdef Form checking(const Array* array):
    cdef Check check = Check()
    check.reserve(1)
    check.describe(0, array, False)
    check.may_fail = check.is_barrier = True
    memcpy(check.expected, array.data, item_size(array.dtype))
    return check


@cython.final
cdef class Keep(Form):
    """Copies what the next step overwrites, in case a later one fails."""

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        cdef TensorBase target = <TensorBase>tensor_at(frame, refs[0], self.arrays)
        frame.kept.append((target, raw_copy(target, target.array.dtype)))
        return 0


cdef Form keeping(Form writer, int operand):
    cdef Keep keep = Keep()
    keep.reserve(1)
    keep.describe(0, &writer.arrays[operand], False)
    return keep


@cython.final
cdef class Allocate(Form):
    """Gives a base a new Buffer or, without a device, lets go of it."""

    cdef int64_t base, nbytes
    cdef device place

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        if self.place is not None:
            return frame.place(self.base, new_buffer(self.nbytes, self.place), 0)
        frame.buffers[self.base] = None
        return 0


cdef Form allocating(int64_t base, int64_t nbytes, object place):
    cdef Allocate step = Allocate()
    step.base, step.nbytes, step.place = base, nbytes, <device>place
    return step


@cython.final
cdef class HostCall(Form):
    """Its operands are the function's inputs, and then where its results go."""

    cdef object function
    cdef int inputs

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        cdef list tensors = [tensor_at(frame, refs[i], &self.arrays[i]) for i in range(self.count)]
        cdef tuple results = kernels_of(<TensorBase>tensors[0]).host_call(
            self.function, tuple(tensors[: self.inputs])
        )
        cdef TensorBase target, result
        if len(results) != self.count - self.inputs:
            return BAIL
        for target, result in zip(tensors[self.inputs :], results):
            if target.array.dtype != result.array.dtype or not same_shape(&target.array, &result.array):
                return BAIL
            kernels_of(target).copy(&target.array, &result.array)
        return 0


cdef Form calling_host(object function, tuple inputs, tuple results):
    cdef HostCall call = HostCall()
    call.function, call.inputs, call.may_fail, call.is_barrier = function, len(inputs), True, True
    call.reserve(len(inputs) + len(results))
    for i, x in enumerate(inputs + results):
        call.describe(i, &(<TensorBase>x).array, i >= call.inputs)
    return call
