"""Prepared launches: Python turns a call of a CUDA kernel into steps once, and C repeats them.

A call has a key, which is its layouts and settings, and late values, which are its addresses and the numbers
that change from call to call. Python never sees those. It gets `late(slot)` for each, an integer beyond 64
bits to which it may add an offset, and a step looks up the slot whenever it runs.
"""

cimport cython
from cpython.mem cimport PyMem_Realloc
from cpython.number cimport PyNumber_Index
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strchr

from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DType
from lightgrad._core.kernels.dtypes cimport dtype_of


cdef extern from "<stdarg.h>":
    """
    #define lg_next(arguments, type) va_arg(*(arguments), __typeof__(type))
    static __thread int lg_thread_has_context;
    """
    ctypedef struct va_list:
        pass

    void va_start(va_list arguments, const char* last)
    void va_end(va_list arguments)
    # The second argument only gives the type.
    int next_int "lg_next"(va_list* arguments, int)
    int64_t next_int64 "lg_next"(va_list* arguments, int64_t)
    double next_double "lg_next"(va_list* arguments, double)
    void* next_pointer "lg_next"(va_list* arguments, void*)
    bint thread_has_context "lg_thread_has_context"


cdef enum:
    ALIGNMENT = 16  # an address's remainder by this is part of the key
    SLOT_SHIFT = 80
    MOST_WORDS = 512  # CUDA's limit on the parameters of a kernel
    MOST_PARAMETERS = 32
    SCRATCH = 32  # the first slots hold the addresses of scratch memory
    STEP_BYTES = 1024  # about what a step takes
    MOST_BYTES = 64 << 20  # of all keys and steps; then they are forgotten

cdef union Word:
    int64_t integer
    double real

SCRATCH_SLOTS = SCRATCH
prepared = {}
cdef dict steps_by_key = prepared, texts = {}
cdef int64_t bytes_held = 0
cdef object ONE = 1


cpdef object late(int64_t slot):
    return (ONE + slot) << SLOT_SHIFT


cdef struct Words:
    Word* at
    int64_t count, room


cdef int push(Words* words, int64_t value) except -1:
    if words.count == words.room:
        grown = PyMem_Realloc(words.at, 2 * (words.room + 64) * sizeof(Word))
        if grown == NULL:
            raise MemoryError()
        words.at, words.room = <Word*>grown, 2 * (words.room + 64)
    words.at[words.count].integer = value
    words.count += 1
    return 0


cdef class Step:
    cdef int run(self, int64_t* values, dict scratch, object stream) except -1:
        raise NotImplementedError


@cython.final
cdef class Scratch(Step):
    """Puts new memory in a slot, until the slot is needed again or the call ends."""

    cdef object slot, nbytes

    def __init__(self, slot, nbytes):
        if not 0 <= slot < SCRATCH:
            raise IndexError(f"there is no scratch slot {slot}")
        self.slot, self.nbytes = slot, nbytes

    cdef int run(self, int64_t* values, dict scratch, object stream) except -1:
        scratch[self.slot] = None
        scratch[self.slot], values[<int>self.slot] = backend.allocate(self.nbytes)
        return 0


cdef object split_late(object value, list patches, int64_t position):
    """Of a late value, notes the slot and returns the offset. Other values are returned as they are."""
    if type(value) is not int or value.bit_length() < SLOT_SHIFT:
        return value
    slot = ((value >> SLOT_SHIFT - 1) - 1) >> 1
    patches.append((position, slot))
    return value - late(slot)


@cython.final
cdef class Call(Step):
    """Calls a function of CuPy's, or any other, with the late values among its arguments filled in."""

    cdef object function
    cdef list arguments, patches

    def __init__(self, function, arguments):
        self.function, self.patches = function, []
        self.arguments = [split_late(value, self.patches, i) for i, value in enumerate(arguments)]

    cdef int run(self, int64_t* values, dict scratch, object stream) except -1:
        cdef list arguments = self.arguments[:]
        for position, slot in self.patches:
            arguments[position] += values[<int64_t>slot]
        self.function(*arguments)
        return 0


@cython.final
cdef class Launch(Step):
    """Launches a kernel. Each argument is a sequence of fields, and has a string with a letter for each.

    A field takes 8 bytes: a double for "d", and otherwise an integer, a pointer, or a bool in the first byte.
    """

    cdef object function, blocks, threads
    cdef bytes words
    cdef list patches
    cdef int starts[MOST_PARAMETERS]
    cdef int parameters

    def __init__(self, function, blocks, threads, kinds, arguments):
        cdef Word words[MOST_WORDS]
        cdef int count = 0
        cdef str letters
        self.function, self.blocks, self.threads, self.patches = function, blocks, threads, []
        for letters, fields in zip(kinds, arguments, strict=True):
            if self.parameters == MOST_PARAMETERS or count + len(letters) > MOST_WORDS:
                raise ValueError("the kernel has too many parameters")
            self.starts[self.parameters] = count
            self.parameters += 1
            for letter, field in zip(letters, fields, strict=True):
                value = split_late(field, self.patches, count)
                if letter == "d" and value is field:
                    words[count].real = value
                else:
                    words[count].integer = PyNumber_Index(value)
                count += 1
        self.words = (<char*>words)[:count * sizeof(Word)]

    cdef int run(self, int64_t* values, dict scratch, object stream) except -1:
        cdef int64_t words[MOST_WORDS]  # a copy, since CuPy lets other threads run during a launch
        cdef int64_t* pointers[MOST_PARAMETERS]
        cdef int i
        memcpy(words, <char*>self.words, len(self.words))
        for position, slot in self.patches:
            words[<int64_t>position] += values[<int64_t>slot]
        for i in range(self.parameters):
            pointers[i] = words + self.starts[i]
        backend.launchKernel(
            self.function, self.blocks, 1, 1, self.threads, 1, 1, 0, stream, <size_t>&pointers[0], 0
        )
        return 0


cdef int describe_array(Words* key, Words* values, const Array* array) except -1:
    cdef int axis
    if array == NULL:
        return push(key, -1)
    cdef int64_t remainder = <size_t>array.data % ALIGNMENT
    push(key, array.ndim << 16 | remainder << 8 | <int>array.dtype)
    for axis in range(array.ndim):
        push(key, array.shape[axis])
        push(key, array.strides[axis])
    return push(values, <int64_t>array.data - remainder)


cdef int describe(Words* key, Words* values, const char* letter, va_list* arguments) except -1:
    """Runs no Python, so nothing else can use the two buffers meanwhile."""
    cdef const Array* array
    cdef Word word
    cdef int64_t i
    while letter[0]:
        if letter[0] == c"A":
            describe_array(key, values, <Array*>next_pointer(arguments, NULL))
        elif letter[0] == c"N":
            array = <Array*>next_pointer(arguments, NULL)
            word.integer = 0
            memcpy(&word, array.data, item_size(array.dtype))
            push(key, array.dtype)
            push(values, word.integer)
        elif letter[0] in b"LQW":
            first = next_pointer(arguments, NULL)
            word.integer = next_int64(arguments, word.integer)
            push(key, word.integer)
            for i in range(word.integer):
                if letter[0] == c"L":
                    describe_array(key, values, <Array*>first + i)
                else:
                    push(key if letter[0] == c"Q" else values, (<Word*>first)[i].integer)
        else:
            if letter[0] in b"iT":
                word.integer = next_int(arguments, 0)
            elif letter[0] in b"dw":
                word.real = next_double(arguments, 0.0)
            elif letter[0] == c"s":
                word.integer = texts.setdefault(<str>next_pointer(arguments, NULL), len(texts))
            else:
                word.integer = next_int64(arguments, word.integer)
            push(values if letter[0] in b"vw" else key, word.integer)
        letter += 1
    return 0


cdef struct Reader:
    const Word* key
    int64_t slot


cdef int64_t next_word(Reader* reader) noexcept:
    reader.key += 1
    return (reader.key - 1).integer


cdef object next_late(Reader* reader):
    reader.slot += 1
    return late(reader.slot - 1)


cdef object next_argument(Reader* reader, char letter):
    """What `describe` has written, for Python."""
    if letter in b"vw":
        return next_late(reader)
    cdef int64_t word = next_word(reader)
    if letter == c"A":
        if word < 0:
            return None
        sizes = tuple([next_word(reader) for _ in range(2 * (word >> 16))])
        address = next_late(reader) + (word >> 8 & 255)
        return backend.View(address, dtype_of(<DType>(word & 255)), sizes[::2], sizes[1::2])
    if letter == c"N":
        return backend.Number(next_late(reader), dtype_of(<DType>word), (), ())
    if letter in b"LQW":
        letter = c"A" if letter == c"L" else c"q" if letter == c"Q" else c"w"
        return [next_argument(reader, letter) for _ in range(word)]
    if letter == c"d":
        return (reader.key - 1).real
    return dtype_of(<DType>word) if letter == c"T" else list(texts)[word] if letter == c"s" else word


cdef list prepare(const char* call, bytes key):
    global bytes_held
    cdef const char* letters = strchr(call, c" ") + 1
    cdef Reader reader = Reader(<Word*><char*>key + 1, SCRATCH)
    arguments = [next_argument(&reader, letter) for letter in <bytes>letters]
    cdef list steps = backend.prepare(getattr(backend, call[:letters - call - 1].decode()), arguments)
    if bytes_held > MOST_BYTES:
        steps_by_key.clear()
        bytes_held = 0
    bytes_held += len(key) + (len(steps) + 1) * STEP_BYTES
    steps_by_key[key] = steps
    return steps


cdef Words new_key, new_values


cdef int launch(const char* call, ...) except -1:
    """`call` is a literal: the name of the backend's function, a space, and a letter for each argument.

        A  const Array*, or NULL     N  a 0-d const Array* on the host, whose bits are late
        i  int    q  int64_t    d  double    T  DType    s  str, as void*
        v  a late int64_t            w  a late double
        L, Q, W  a pointer and an int64_t: so many of what A, q and w stand for
    """
    global thread_has_context
    cdef va_list arguments
    new_key.count = new_values.count = 0
    push(&new_key, <int64_t>call)
    while new_values.count < SCRATCH:
        push(&new_values, 0)
    va_start(arguments, call)
    describe(&new_key, &new_values, strchr(call, c" ") + 1, &arguments)
    va_end(arguments)
    cdef bytes key = (<char*>new_key.at)[:new_key.count * sizeof(Word)]
    cdef bytes values = (<char*>new_values.at)[:new_values.count * sizeof(Word)]  # ours alone, so writable

    cdef list steps = steps_by_key.get(key)
    if steps is None:
        steps = prepare(call, key)
    if not thread_has_context:
        backend.enter_thread()
        thread_has_context = True
    stream, scratch = backend.get_current_stream().ptr, {}
    for step in steps:
        (<Step?>step).run(<int64_t*><char*>values, scratch, stream)
    return 0
