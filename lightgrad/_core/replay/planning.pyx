"""Turns a recording into a program: drops what nothing needs, fuses, and gives each region its memory.

Small temporaries take turns in an arena that the program keeps. Large ones, and those that outlive the call,
come from the allocator when they are first needed, so an idle program holds little.
"""

from cpython.object cimport PyObject

from lightgrad._core.kernels.array cimport CACHE_LINE
from lightgrad._core.kernels.devices cimport CPU, CUDA
from lightgrad._core.replay.fusion cimport fused
from lightgrad._core.replay.program cimport DROP, GRADIENT, SET_GRADIENT, SLOT, Change, Item, Settle
from lightgrad._core.replay.steps cimport (
    CONSTANTS, GIVEN, allocating, keeping, make_ref, number_of, offset_of,
)
from lightgrad._core.tensor.base cimport TensorBase
from lightgrad._core.tensor.storage cimport new_buffer


cdef enum:
    LARGE = 1 << 16  # bytes. A GPU has all its temporaries in the arena, since fixed addresses launch faster
    ARENAS = 1  # the base of the CPU's, which CUDA's follows
    FIXED_BASES = 3

cdef struct Life:
    int64_t first, last  # positions of the steps that use the region, plus 1
    int64_t place  # a Ref; 0 until it has one
    bint is_needed


cdef inline Form form_at(const int64_t* step):
    return <Form><PyObject*>step[0]


cdef Vector needed_steps(Vector words, const Region* regions, Life* lives):
    """The addresses of the steps whose work can be seen."""
    cdef Vector found = Vector()
    cdef int64_t* step = <int64_t*>words.data
    while step < <int64_t*>(words.data + words.size):
        found.push(<size_t>step)
        step += 1 + form_at(step).count
    cdef int64_t** steps = <int64_t**>found.data
    cdef int64_t position, number, kept = 0
    cdef bint is_needed
    cdef int i
    for position in range(found.size // 8 - 1, -1, -1):
        form = form_at(steps[position])
        is_needed = form.is_barrier or form.may_fail
        for i in range(form.count):
            number = number_of(steps[position][1 + i])
            is_seen = lives[number].is_needed or regions[number].is_buffer or regions[number].state == GIVEN
            is_needed |= form.operands[i].written and is_seen
        for i in range(form.count * is_needed):
            lives[number_of(steps[position][1 + i])].is_needed = True
        if not is_needed:
            steps[position] = NULL
    for position in range(found.size // 8):
        if steps[position] != NULL:
            steps[kept], kept = steps[position], kept + 1
    found.size = 8 * kept
    return found


cdef Settle commitment(Settle first, list forms, const Region* regions, const Life* lives, list tensors):
    """The step from which on a call cannot be taken back. It lets go of the gradients that get replaced."""
    cdef Settle commit = Settle()
    cdef const Item* item
    cdef int64_t number = 1, i
    in_use = set()
    cdef Settle step
    for step in [form for form in forms if type(form) is Settle]:
        for i in range(step.changes.size // <int64_t>sizeof(Change)):
            in_use.add(id(tensors[(<Change*>step.changes.data)[i].slot]))
        for i in range(step.items.size // <int64_t>sizeof(Item)):
            item = <Item*>step.items.data + i
            if item.source == SLOT or item.source == GRADIENT:
                in_use.add(id(tensors[item.number]))
    unread = {}
    while regions[number].state == GIVEN and regions[number].slot >= 0:
        if not lives[number].is_needed:
            unread[id(tensors[regions[number].slot])] = regions[number].slot
        number += 1
    for slot, old in first.replaced:
        if old in unread and old not in in_use:
            commit.add_change(SET_GRADIENT, slot, -1)
            commit.add_change(DROP, unread[old], 0)
    forms.append(commit)
    return commit


cdef int add_step(Program program, Form form) except -1:
    program.forms.append(form)
    return program.words.push(<size_t><PyObject*>form)


cdef inline int64_t room_for(const Region* region) noexcept:
    """Of four sizes to an octave, so that regions can take each other's places."""
    cdef int64_t unit = CACHE_LINE if region.device == <PyObject*>CPU else 256
    while 8 * unit < region.nbytes:
        unit *= 2
    return region.nbytes + unit - 1 & -unit


cdef int plan(Program program, Vector words, Region* regions, int64_t region_count, list tensors,
              Form last_forward) except -1:
    """Fills in a program that has its forms and constants."""
    cdef Vector storage = Vector()
    cdef Life* lives = <Life*>storage.grow(region_count * sizeof(Life))
    cdef Vector ordered = fused(needed_steps(words, regions, lives), regions, region_count, program.forms)
    cdef const int64_t* steps = <int64_t*>ordered.data
    cdef int64_t position = 0, undoable = 0, forward_end = 0, number
    cdef Settle first_settle = None
    cdef Life* life
    cdef Region* region
    cdef int i
    while position < ordered.size // 8:
        form = form_at(steps + position)
        for i in range(form.count):
            life = &lives[number_of(steps[position + 1 + i])]
            life.first, life.last = life.first or position + 1, position + 1
        position += 1 + form.count
        if first_settle is None and type(form) is Settle:
            first_settle = <Settle>form
        undoable = position if form.may_fail and first_settle is None else undoable
        forward_end = position if form is last_forward else forward_end
    cdef Settle commit = commitment(first_settle, program.forms, regions, lives, tensors)

    cdef int64_t[2] arena_sizes = [0, 0]
    cdef dict free_places = {}  # by base and room
    cdef list free_bases = []
    cdef int arena
    program.words, program.given, program.saved, program.base_count = Vector(), Vector(), [], FIXED_BASES
    position = 0
    while position < ordered.size // 8:
        form = form_at(steps + position)
        if position == undoable:
            program.words.push(<size_t><PyObject*>commit)
        for i in range(form.count):
            number = number_of(steps[position + 1 + i])
            life, region = &lives[number], &regions[number]
            if number == CONSTANTS or life.place:
                continue
            region.is_buffer |= life.first <= forward_end < life.last
            region.is_buffer |= region.nbytes >= LARGE and region.device == <PyObject*>CPU
            if region.state != GIVEN and not region.is_buffer:
                arena = region.device != <PyObject*>CPU
                free = free_places.get(2 * room_for(region) + arena)
                life.place = free.pop() if free else make_ref(ARENAS + arena, arena_sizes[arena])
                arena_sizes[arena] = max(arena_sizes[arena], offset_of(life.place) + room_for(region))
                continue
            if region.state != GIVEN and free_bases:
                life.place = free_bases.pop()
            else:
                life.place, program.base_count = make_ref(program.base_count, 0), program.base_count + 1
            if region.state != GIVEN:
                add_step(program, allocating(number_of(life.place), region.nbytes, <object>region.device))
            elif region.slot < 0:
                program.seed_base = number_of(life.place)
            else:
                program.given.push(number_of(life.place))
                program.given.push(region.slot)
                program.given.push(region.start - (<TensorBase>tensors[region.slot]).array.data)
            if life.last > forward_end and (life.first <= forward_end or region.slot >= 0):
                program.saved.append((number_of(life.place), region.nbytes * (region.state == GIVEN)))
        for i in range(form.count if position < undoable else 0):
            number = number_of(steps[position + 1 + i])
            if form.operands[i].written and regions[number].state == GIVEN:
                program.is_costly_to_undo |= form.scatters and form.operands[i].end > LARGE
                add_step(program, keeping(form, i))
                program.words.push(lives[number].place + offset_of(steps[position + 1 + i]))
        program.words.push(steps[position])
        program.steps += type(form) is not Settle
        for i in range(form.count):
            number = number_of(steps[position + 1 + i])
            program.words.push(lives[number].place + offset_of(steps[position + 1 + i]))
        for i in range(form.count):
            number = number_of(steps[position + 1 + i])
            life, region = &lives[number], &regions[number]
            if life.last != position + 1 or number == CONSTANTS or region.state == GIVEN:
                continue
            life.last = 0
            if region.is_buffer:
                add_step(program, allocating(number_of(life.place), 0, None))
                free_bases.append(life.place)
            else:
                arena = region.device != <PyObject*>CPU
                free_places.setdefault(2 * room_for(region) + arena, []).append(life.place)
        position += 1 + form.count
        if position == forward_end:
            program.forward_words = program.words.size // 8
    program.fixed.append(new_buffer(arena_sizes[0], CPU))
    program.fixed.append(new_buffer(arena_sizes[1], CUDA if arena_sizes[1] else CPU))
    return 0
