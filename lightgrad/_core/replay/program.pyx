"""A finished program, and the steps at which it hands tensors back to Python."""

cimport cython
from cpython.mem cimport PyMem_Calloc
from cpython.object cimport PyObject
from libc.string cimport memcpy

from lightgrad._core.kernels.devices cimport device
from lightgrad._core.replay.steps cimport BAIL, Ref, address_of, tensor_at
from lightgrad._core.tape.actions cimport FREED, GradientHolder, Op
from lightgrad._core.tape.recording cimport add_output, begin_record, holder_of
from lightgrad._core.tensor.base cimport kernels_of, new_tensor, raw_row_major, set_base


@cython.final
cdef class Spent(Op):
    cdef str op_name(self):
        return "Compiled"


@cython.final
cdef class Settle(Form):
    """Brings the tensors to where Python had them at this point, and then perhaps makes a live call."""

    def __cinit__(self):
        self.items, self.changes, self.is_barrier = Vector(), Vector(), True
        self.replaced, self.places = [], []

    cdef int add_change(self, Effect effect, int slot, int64_t number) except -1:
        (<Change*>self.changes.grow(sizeof(Change)))[0] = Change(effect, slot, number)
        return 0

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        cdef Py_ssize_t i, count = self.items.size // <int64_t>sizeof(Item)
        cdef list made = [None] * count if count else None
        cdef const Item* item
        cdef const Change* change
        cdef TensorBase x
        frame.kept = None
        for i in range(count):
            item = <Item*>self.items.data + i
            if item.source == SLOT or item.source == GRADIENT:
                x = <TensorBase>frame.tensors[item.number]
                made[i] = x if item.source == SLOT else (<GradientHolder>x.holder).grad
                continue
            if item.source == OPERAND:
                x = <TensorBase>tensor_at(frame, refs[item.number], &self.arrays[item.number])
            else:
                place = <device>self.places[item.number]
                x = new_tensor(&self.arrays[item.number], self.arrays[item.number].dtype, place)
            if item.base >= 0:
                set_base(x, <TensorBase>made[item.base])
            x.cut_off, x.origin = item.cut_off, item.origin
            if item.is_spent:
                spent = Spent.__new__(Spent)
                begin_record(spent, 0, 1)
                add_output(spent, x, True)
                (<Spent>spent).state = FREED
            made[i] = x
        for i in range(self.changes.size // <int64_t>sizeof(Change)):
            change = <Change*>self.changes.data + i
            x = <TensorBase>frame.tensors[change.slot]
            if change.effect == SET_GRADIENT:
                holder_of(x).set_grad(None if change.number < 0 else <TensorBase>made[change.number])
            elif change.effect == COUNT_WRITES:
                x.buffer.version += change.number
            else:
                frame.tensors[change.slot] = None
        x = None
        if self.results is not None:
            frame.results = [None if i < 0 else made[i] for i in self.results]
        if self.function is not None:
            self.function(self.argument)
        return 0


cdef Frame new_frame(int64_t base_count):
    cdef Frame frame = Frame.__new__(Frame)
    frame.bases, frame.buffers = <char**>PyMem_Calloc(base_count, sizeof(char*)), [None] * base_count
    if frame.bases == NULL:
        raise MemoryError("compile: cannot allocate the addresses of a replay")
    return frame


@cython.final
cdef class Program:
    """One thread at a time may run it, since its small temporaries have fixed places."""

    cdef int run(self, Frame frame, int64_t start, int64_t stop) except -1:
        cdef const int64_t* step = <int64_t*>self.words.data + start
        cdef const int64_t* end = <int64_t*>self.words.data + stop
        cdef char** bases = frame.bases
        cdef PyObject* form
        self.is_running = True
        try:
            while step < end:
                form = <PyObject*>step[0]
                if (<Form>form).arithmetic != NULL:
                    (<Form>form).arithmetic(
                        address_of(bases, step[1]), address_of(bases, step[2]), address_of(bases, step[3]),
                        (<Form>form).length, (<Form>form).b_varies,
                    )
                    step += 4
                elif (<Form>form).run(frame, step + 1) == BAIL:
                    return BAIL
                else:
                    step += 1 + (<Form>form).count
        finally:
            self.is_running = False
        return 0

    cdef Frame forward(self, list tensors, object replayer):
        """None if the call must run in Python after all. Then the replayer has undone each draw."""
        cdef Frame frame = new_frame(self.base_count)
        cdef const int64_t* given = <int64_t*>self.given.data
        cdef TensorBase x, copy
        cdef int64_t i
        frame.tensors, frame.kept = tensors, []
        for i in range(len(self.fixed)):
            frame.place(i, self.fixed[i], 0)
        for i in range(0, self.given.size // 8, 3):
            x = <TensorBase>tensors[given[i + 1]]
            frame.place(given[i], x.buffer, x.array.data - x.buffer.data + given[i + 2])
        x = None
        if self.is_running:  # another thread has come in since the caller looked
            return None
        self.is_running = True
        try:
            if self.draws:
                frame.streams = [function(generator) for function, generator in self.draws]
            if self.run(frame, 0, self.forward_words) != BAIL:
                return frame
        except Exception:  # Python will raise it again, at the right line and with the right effects
            if frame.kept is None:
                raise
        finally:
            self.is_running = False
        for x, copy in reversed(frame.kept):
            kernels_of(x).copy(&x.array, &copy.array)
        for _, generator in self.draws:
            replayer._rewind(generator)
        return None

    cdef list backward(self, Frame before, TensorBase seed):
        """The gradients of the inputs, or None. `before` stays as it is, for another pass."""
        cdef Frame frame = new_frame(self.base_count)
        seed = raw_row_major(seed, seed.array.dtype)
        memcpy(frame.bases, before.bases, 8 * self.base_count)
        frame.buffers, frame.streams = list(before.buffers), before.streams
        if self.seed_base:
            frame.place(self.seed_base, seed.buffer, seed.array.data - seed.buffer.data)
        if self.is_running or self.run(frame, self.forward_words, self.words.size // 8) == BAIL:
            return None
        return frame.results
