"""Notes the kernels that one thread calls, and what becomes of the memory that they work on."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from lightgrad._core.kernels.array cimport CACHE_LINE, Array, element_count
from lightgrad._core.kernels.devices cimport CPU, CUDA
from lightgrad._core.replay.addresses cimport Grid, enter_region, find_region
from lightgrad._core.replay.calls cimport (
    Call, Parsed, array_at, copying, form_of, is_cpu_copy, listen, parse, pass_on, pass_on_host_call,
    stop_listening,
)
from lightgrad._core.replay.planning cimport plan
from lightgrad._core.replay.program cimport (
    COUNT_WRITES, EMPTY, GRADIENT, OPERAND, SET_GRADIENT, SLOT, Item, Program, Settle,
)
from lightgrad._core.replay.steps cimport (
    CONSTANTS, FOREIGN, FRESH, GIVEN, KNOWN, OFFSET_BITS, UNKNOWN, WRITTEN, Form, Operand, Ref, Region,
    RegionState, Vector, calling_host, checking, make_ref, number_of,
)
from lightgrad._core.tape.actions cimport GradientHolder
from lightgrad._core.tape.recording cimport needs_grad
from lightgrad._core.tensor cimport watching
from lightgrad._core.tensor.base cimport ORDINARY, TensorBase, attributes_of, expect_tensor
from lightgrad._core.tensor.shapes cimport find_extent
from lightgrad._core.tensor.storage cimport Buffer, new_buffer
from lightgrad._core.tensor.watching cimport PyThreadState_Get, Watcher, is_watched


cdef enum:
    MAX_KERNELS = 4_000_000
    MAX_REGIONS = 8_000_000  # a Ref has 23 bits for the number
    MAX_FORMS = 100_000
    MAX_CONSTANT_BYTES = 64 << 20
    NUMBER_BYTES = 16  # nothing larger is written without a kernel
    STACK_REACH = 1 << 17  # from the listener's frame to that of the op


cdef inline TensorBase grad_of(TensorBase x):
    return None if x.holder is None else (<GradientHolder>x.holder).grad


cdef inline bint is_on_stack(const char* address) noexcept:
    cdef char here
    return <size_t>address - <size_t>&here < STACK_REACH


cdef int hear(int entry, const int64_t* words, const double* reals) except -1:
    if not (is_watched() and isinstance(watching.watcher, Recorder)):
        return pass_on(entry, words, reals)
    cdef Recorder recorder = <Recorder>watching.watcher
    if recorder.obstacle is None:
        recorder.note_call(entry, words, reals)
    recorder.thread = NULL  # a kernel may call others
    try:
        return pass_on(entry, words, reals)
    except BaseException:
        recorder.refuse("a kernel raised an error")
        raise
    finally:
        recorder.thread = PyThreadState_Get()


def hear_host_call(bint on_cpu, function, tuple tensors):
    if not (is_watched() and isinstance(watching.watcher, Recorder)):
        return pass_on_host_call(on_cpu, function, tensors)
    cdef Recorder recorder = <Recorder>watching.watcher
    recorder.thread = NULL
    try:
        results = pass_on_host_call(on_cpu, function, tensors)
    except BaseException:
        recorder.refuse("a kernel raised an error")
        raise
    finally:
        recorder.thread = PyThreadState_Get()
    if recorder.obstacle is None:
        recorder.note_host_call(function, tensors, results, on_cpu and not tensors)
    return results


cdef class Recorder(Watcher):
    """`tensors` are all that exist before the call, and `leaders` has the first on each one's memory.

    A subclass says where an obstacle was met, and whether the element that is being read is the result.
    """

    cdef readonly object obstacle  # the first reason why the call cannot be replayed
    cdef readonly bint has_live_calls, may_fail_late, writes_given, sets_gradients
    cdef bint is_backward
    cdef list tensors, gradients, versions  # by slot; the last two as of the latest Settle
    cdef Vector regions, words, constants, buckets, nodes
    cdef Grid grid
    cdef Parsed call
    cdef dict forms, constant_places
    cdef dict views  # the id of a base -> a given tensor that is a view of it
    cdef set spent  # ids of results whose graphs a backward pass has freed
    cdef Program program
    cdef Form last_forward
    cdef Array returned  # an element whose value the function returns, as Python's number
    cdef Ref returned_ref

    def __init__(self, list tensors not None, list leaders not None):
        self.regions, self.words, self.constants, self.buckets, self.nodes = [Vector() for _ in range(5)]
        self.call, self.forms, self.constant_places, self.program = Parsed(), {}, {}, Program()
        self.program.forms, self.program.draws, self.program.output = [], [], -1
        self.spent = set()
        self.tensors = [expect_tensor("compile", x) for x in tensors]
        self.gradients = [grad_of(x) for x in tensors]
        self.views = {id((<TensorBase>x).base): x for x in tensors}
        self.versions = [(<TensorBase>x).buffer.version for x in tensors]
        self.regions.grow(sizeof(Region))
        self.region(CONSTANTS).state = KNOWN
        cdef int64_t first, end
        cdef TensorBase x
        spans = {}
        for x, leader in zip(tensors, leaders):
            find_extent(&x.array, &first, &end)
            spans.setdefault(leader, []).extend([<size_t>x.array.data + first, <size_t>x.array.data + end])
        for leader, bounds in spans.items():
            first, end, x = min(bounds), max(bounds), self.tensors[leader]
            self.add_region(<char*>first, end - first, x.buffer, GIVEN).slot = leader
        self.regions.grow(sizeof(Region))  # ends the run of GIVEN ones
        self.region(len(spans) + 1).state = UNKNOWN

    def __enter__(self):
        Watcher.__enter__(self)
        listen(hear, hear_host_call)
        return self

    def __exit__(self, *exception):
        stop_listening()
        Watcher.__exit__(self)

    def refuse(self, why):
        if self.obstacle is None:
            self.obstacle = why

    def is_returning_item(self):
        return False

    # Memory

    cdef inline Region* region(self, int64_t number) noexcept:
        return <Region*>self.regions.data + number

    cdef Region* add_region(self, char* start, int64_t nbytes, Buffer buffer, RegionState state) except NULL:
        cdef int number = self.regions.size // sizeof(Region)
        cdef Region* region = <Region*>self.regions.grow(sizeof(Region))
        region[0] = Region(start, nbytes, <PyObject*>buffer.device, state, -1, False)
        if buffer.device is not CPU and buffer.device is not CUDA:
            self.refuse("it uses the meta device")
        elif number >= MAX_REGIONS or nbytes >> OFFSET_BITS:
            self.refuse(f"it makes over {MAX_REGIONS:,} tensors")
        else:
            enter_region(&self.grid, self.buckets, self.nodes, self.region(0), number)
        return region

    cdef int born(self, object buffer) except -1:
        cdef Buffer made = <Buffer>buffer
        if self.obstacle is None:
            state = UNKNOWN if not is_watched() else FOREIGN if made.foreign else FRESH
            self.add_region(made.data, made.nbytes, made, state)
        return 0

    cdef int exposed(self, object tensor) except -1:
        self.refuse("it reads a tensor's values into Python or NumPy")
        return 0

    cdef Ref constant(self, const char* start, int64_t nbytes) except -1:
        if self.constants.size + nbytes > MAX_CONSTANT_BYTES:
            self.refuse(f"it takes over {MAX_CONSTANT_BYTES >> 20} MiB from NumPy; make tensors first")
            return 0
        values = PyBytes_FromStringAndSize(start, nbytes)
        place = self.constant_places.get(values)
        if place is None:
            alignment = <int>CACHE_LINE if nbytes > NUMBER_BYTES else <int>NUMBER_BYTES
            self.constants.grow(-self.constants.size & alignment - 1)
            place = self.constant_places[values] = self.constants.size
            memcpy(self.constants.grow(nbytes), start, nbytes)
        return make_ref(CONSTANTS, place)

    cdef Ref locate(self, const char* address, const Operand* operand, bint written) except -1:
        """Memory that no kernel has written holds the same in every call, and is copied to the constants."""
        if operand.first == operand.end:
            return make_ref(CONSTANTS, 0)
        cdef int number = find_region(&self.grid, self.buckets, self.nodes, self.region(0), address)
        cdef Region* region = self.region(number)
        cdef int64_t offset = address - region.start
        cdef Ref source
        if number == 0 and not written and is_on_stack(address):
            return self.constant(address + operand.first, operand.end - operand.first) - operand.first
        cdef bint is_inside = -operand.first <= offset <= region.nbytes - operand.end
        cdef bint may_be_number = region.nbytes <= NUMBER_BYTES and region.device == <PyObject*>CPU
        if number == 0 or region.state == UNKNOWN or not is_inside:
            self.refuse("it uses a tensor that cannot be traced to its arguments or surroundings")
        elif region.state == FOREIGN and (written or region.device != <PyObject*>CPU):
            self.refuse("it writes to, or returns, memory that it shares with another library")
        elif region.state == GIVEN:
            self.writes_given |= written
        elif region.state == FRESH and (written or not may_be_number):
            region.state = WRITTEN
        elif region.state != WRITTEN and not written:
            region.state = KNOWN if region.state == FRESH else region.state
            return self.constant(address + operand.first, operand.end - operand.first) - operand.first
        elif region.state == KNOWN:
            region.state, source = WRITTEN, self.constant(region.start, region.nbytes)
            self.add_form(copying(region.nbytes))
            self.words.push(make_ref(number, 0))
            self.words.push(source)
        return make_ref(number, offset)

    # Steps

    cdef int add_form(self, Form form) except -1:
        self.program.forms.append(form)
        return self.words.push(<size_t><PyObject*>form)

    cdef int add_step(self, Form form) except -1:
        """With the addresses that are in its arrays. What it reads is located before what it writes."""
        cdef Vector refs = self.call.key
        cdef int i
        cdef bint written
        refs.size = 0
        refs.grow(8 + 8 * form.count)
        (<int64_t*>refs.data)[0] = <size_t><PyObject*>form
        for written in range(2):
            for i in range(form.count):
                if form.operands[i].written == written:
                    (<Ref*>refs.data)[1 + i] = self.locate(form.arrays[i].data, &form.operands[i], written)
        memcpy(self.words.grow(refs.size), refs.data, refs.size)
        return 0

    cdef int note_call(self, int entry, const int64_t* words, const double* reals) except -1:
        if not parse(self.call, entry, words, reals):
            self.refuse("it calls a kernel that cannot be recorded")
            return 0
        if is_cpu_copy(entry) and is_on_stack(array_at(self.call, 0).data):
            return self.note_read(array_at(self.call, 1))
        key = PyBytes_FromStringAndSize(self.call.key.data, self.call.key.size)
        cdef Call form = self.forms.get(key)
        cdef int i
        if form is None:
            form = self.forms[key] = form_of(self.call, entry, words, reals)
        for i in range(form.count):
            form.arrays[i].data = array_at(self.call, i).data
        self.may_fail_late |= form.may_fail and self.has_live_calls
        self.program.kernels += 1
        if self.program.kernels > MAX_KERNELS or len(self.forms) > MAX_FORMS:
            self.refuse(f"it calls over {MAX_KERNELS:,} kernels, or over {MAX_FORMS:,} different ones")
        return self.add_step(form)

    cdef int note_read(self, const Array* element) except -1:
        cdef Form check = checking(element)
        cdef Ref ref = self.locate(element.data, check.operands, False)
        if number_of(ref) == CONSTANTS:
            return 0
        if not self.is_backward and self.is_returning_item():
            self.returned, self.returned_ref = element[0], ref
        elif self.has_live_calls or self.is_backward:
            self.refuse("it reads a value after an optimizer's step, or in backward; return the tensor")
        else:
            self.add_form(check)
            self.words.push(ref)
        return 0

    cdef int note_host_call(self, object function, tuple tensors, tuple results, bint is_constant) except -1:
        cdef TensorBase x
        for x in results:
            self.add_region(x.buffer.data, x.buffer.nbytes, x.buffer, KNOWN if is_constant else WRITTEN)
        if is_constant:
            return 0
        if self.has_live_calls:
            self.refuse("it calls NumPy where the call can no longer be taken back")
        self.program.forms.append(calling_host(function, tensors, results))
        self.program.kernels += 1
        return self.add_step(self.program.forms[len(self.program.forms) - 1])

    cdef object unwatched(self, object function, object argument):
        try:
            return Watcher.call_live(self, function, argument)
        except BaseException:
            self.refuse("an optimizer or a generator raised an error")
            raise

    def draw(self, function, generator):
        stream = self.unwatched(function, generator)
        if stream[0] in self.call.draws:
            self.refuse("it draws from two generators that are in the same state")
        self.call.draws[stream[0]] = len(self.program.draws)
        self.program.draws.append((function, generator))
        return stream

    def call_live(self, function, argument):
        cdef Settle step = self.settle(None)
        step.function, step.argument, self.has_live_calls = function, argument, True
        self.unwatched(function, argument)
        self.versions = [(<TensorBase>x).buffer.version for x in self.tensors]

    # Handing tensors back

    cdef int item_for(self, Settle step, TensorBase x, dict items, list operands, object output) except -2:
        """-1 for None. `items` has, by id, an item's number or else what it would be."""
        if x is None:
            return -1
        known = items.get(id(x))
        if type(known) is int:
            return known
        cdef Item item = Item(OPERAND, len(operands), -1, x.cut_off, x.origin, id(x) in self.spent)
        if known is not None:
            item.source, item.number = known
        else:
            item.source = OPERAND if element_count(&x.array) else EMPTY
            has_graph = needs_grad(x) and x is not output and not item.is_spent
            if has_graph or grad_of(x) is not None or attributes_of(x)[0] != NULL:
                self.refuse("it leaves a tensor with a gradient, a graph or attributes that are its own")
            elif type(x).__name__ != "Tensor":
                self.refuse(f"it leaves a new {type(x).__name__}")
            operands.append(x)
            if x.base is not None:
                base = self.views.get(id(x.base), x.base)
                if x is not output and not item.is_spent:
                    item.base = self.item_for(step, base, items, operands, None)
                elif id(base) in items:
                    self.refuse("it returns a view that needs a gradient")
        items[id(x)] = step.items.size // sizeof(Item)
        (<Item*>step.items.grow(sizeof(Item)))[0] = item
        return items[id(x)]

    cdef Settle settle(self, list results, TensorBase output=None):
        cdef Settle step = Settle()
        cdef list operands = []
        cdef TensorBase x
        cdef int i
        if self.obstacle is not None:
            return step
        cdef dict items = {}, buffers = {}
        if not self.is_backward:
            items = {id(grad): (GRADIENT, i) for i, grad in enumerate(self.gradients) if grad is not None}
            items.update({id(x): (SLOT, i) for i, x in enumerate(self.tensors)})
        for i, x in enumerate([] if self.is_backward else self.tensors):
            grad = grad_of(x)
            if grad is not self.gradients[i]:
                step.add_change(SET_GRADIENT, i, self.item_for(step, grad, items, operands, None))
                step.replaced.append((i, id(self.gradients[i])))
                self.sets_gradients = True
            if x.buffer.version != self.versions[i] and buffers.setdefault(x.buffer, i) == i:
                step.add_change(COUNT_WRITES, i, x.buffer.version - self.versions[i])
        if results is not None:
            step.results = [self.item_for(step, x, items, operands, output) for x in results]
        self.gradients = [grad_of(x) for x in self.tensors]
        cdef bint returns_item = self.returned_ref != 0 and not self.is_backward
        step.reserve(len(operands) + returns_item)
        for i, x in enumerate(operands):
            step.describe(i, &x.array, True)
            if x.buffer.nbytes <= NUMBER_BYTES:  # it may be a number, which no kernel has written
                self.locate(x.array.data, &step.operands[i], False)
            step.places.append(x.buffer.device)
        if returns_item:
            step.describe(len(operands), &self.returned, True)
            step.results = [step.items.size // sizeof(Item)]
            returned = Item(OPERAND, len(operands), -1, False, ORDINARY, False)
            (<Item*>step.items.grow(sizeof(Item)))[0] = returned
        writes_given = self.writes_given
        self.program.forms.append(step)
        self.add_step(step)
        self.writes_given = writes_given
        for i in range(step.count):
            self.region(number_of((<Ref*>(self.words.data + self.words.size))[-1 - i])).is_buffer = True
        return step

    def end_forward(self, list results not None, list spent not None, TensorBase output):
        """`output` is the one result that may have a graph that is not `spent`."""
        self.spent = set(map(id, spent))
        self.last_forward = self.settle([expect_tensor("compile", x) for x in results], output)
        self.program.output = next(iter([i for i, x in enumerate(results) if x is output]), -1)

    def start_backward(self, TensorBase seed not None, list inputs not None):
        self.is_backward, self.program.inputs = True, inputs
        self.add_region(seed.buffer.data, seed.buffer.nbytes, seed.buffer, GIVEN)

    def end_backward(self, list gradients not None):
        self.settle([x if x is None else expect_tensor("compile", x) for x in gradients])

    def finish(self):
        """The program, once and if nothing stands in the way."""
        if self.obstacle is not None or self.last_forward is None:
            return None
        self.obstacle = "it is finished"
        cdef Buffer constants = new_buffer(self.constants.size, CPU)
        memcpy(constants.data, self.constants.data, self.constants.size)
        self.program.fixed = [constants]
        self.program.forms += self.forms.values()
        count = self.regions.size // sizeof(Region)
        plan(self.program, self.words, self.region(0), count, self.tensors, self.last_forward)
        return self.program
