"""Joins elementwise steps, and sums of their results, into one pass over tiles that stay in cache.

The loops are those of the ordinary kernels. A result that only the group reads never leaves the tile.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MIN
from libc.string cimport memcpy

from lightgrad._core.cpu.convert cimport Loop, Plane
from lightgrad._core.cpu.ranges cimport ceil_div, run_ranges
from lightgrad._core.kernels.array cimport item_size
from lightgrad._core.kernels.pool cimport thread_scratch
from lightgrad._core.replay.calls cimport Call, Reducer
from lightgrad._core.replay.steps cimport WRITTEN, Form, Frame, Ref, address_of, number_of


cdef enum:
    LEAST_ELEMENTS = 2048  # fewer are in cache anyway
    SMALL_BYTES = 1024  # a step on no more than this may wait until the group has run
    MAX_MEMBERS = 192
    TILE_BYTES = 32768  # for all of a tile's blocks together, if that leaves them long enough
    SHORTEST_TILE = 512
    LONGEST_TILE = 4096

cdef int64_t FLAT = INT64_MIN  # as a row stride: the rows follow one another

cdef struct Member:
    Loop loop  # NULL for a sum
    Reducer reducer
    int count
    bint is_flat  # all its operands are
    int operands[4]  # of the group, or -1 - n for block n of the scratch memory
    Plane planes[4]
    char* partials  # a sum has one for each tile
    double divisor

cdef struct Tiling:
    Member* members
    int count
    int64_t rows, columns, tile_rows, tile_columns, tiles_across, tiles
    int64_t block_bytes, blocks
    bint out_of_memory


cdef void run_tiles(void* context, int64_t start, int64_t stop) noexcept nogil:
    cdef Tiling* tiling = <Tiling*>context
    cdef char* scratch = <char*>thread_scratch(tiling.blocks * tiling.block_bytes + 64)
    if scratch == NULL:
        tiling.out_of_memory = True
        return
    cdef const Member* member
    cdef char* partial
    cdef Plane planes[4]
    cdef int64_t tile, row, column, rows, columns
    cdef int m, i
    for tile in range(start, stop):
        row, column = tile // tiling.tiles_across * tiling.tile_rows, tile % tiling.tiles_across
        column *= tiling.tile_columns
        rows = min(tiling.tile_rows, tiling.rows - row)
        columns = min(tiling.tile_columns, tiling.columns - column)
        for m in range(tiling.count):
            member = &tiling.members[m]
            for i in range(member.count):
                planes[i] = member.planes[i]
                if member.operands[i] < 0:
                    planes[i].data = scratch + (-1 - member.operands[i]) * tiling.block_bytes
                else:
                    planes[i].data += row * planes[i].row_stride + column * planes[i].stride
            if member.loop == NULL:
                partial = member.partials + tile * planes[1].stride
                member.reducer(partial, planes[1].data, 1, rows * columns, 0, False)
            elif member.is_flat:
                member.loop(planes, 1, rows * columns)
            else:
                member.loop(planes, rows, columns)


@cython.final
cdef class Fused(Form):
    cdef Tiling tiling
    cdef Vector members, partials
    cdef int64_t cost

    cdef int run(self, Frame frame, const Ref* refs) except -1:
        cdef Member* member
        cdef int m, i
        for m in range(self.tiling.count):
            member = &self.tiling.members[m]
            for i in range(member.count):
                if member.operands[i] >= 0:
                    member.planes[i].data = address_of(frame.bases, refs[member.operands[i]])
        self.tiling.out_of_memory = False
        run_ranges(self.tiling.tiles, self.cost, run_tiles, &self.tiling)
        if self.tiling.out_of_memory:
            raise MemoryError("cannot allocate scratch memory for fused ops")
        for m in range(self.tiling.count):
            member = &self.tiling.members[m]
            if member.loop == NULL:
                member.reducer(member.planes[0].data, member.partials, 1, self.tiling.tiles, 0, False)
                if member.planes[1].stride == sizeof(float):
                    (<float*>member.planes[0].data)[0] /= member.divisor
                else:
                    (<double*>member.planes[0].data)[0] /= member.divisor
        return 0


cdef enum:
    IN_GROUP = 0
    WAITING = 1

cdef struct View:
    Ref ref
    int64_t row_stride, stride

# What the scheduler knows of a region. A stamp counts only if it is the open group's number.
cdef struct Usage:
    int uses, uses_in_group
    int seen[2]
    int written[2]
    View view  # by which the group sees it
    bint is_mixed  # it does so by several
    bint is_private  # its values begin in the group, and are dense
    int block


cdef inline View view_of(Call call, const Ref* refs, int i) noexcept:
    cdef const Plane* plane = &call.planes[i]
    cdef bint is_flat = call.rows == 1 or plane.row_stride == call.columns * plane.stride
    return View(refs[i], FLAT if is_flat else plane.row_stride, plane.stride)


cdef inline bint is_same(View a, View b) noexcept:
    return a.ref == b.ref and a.row_stride == b.row_stride and a.stride == b.stride


@cython.final
cdef class Scheduler:
    """Keeps one group open. A step joins it, runs before it, waits until after it, or closes it."""

    cdef Vector ordered, group, waiting, storage
    cdef Usage* usage
    cdef const Region* regions
    cdef list forms
    cdef int stamp
    cdef int64_t rows, columns

    cdef int emit(self, const int64_t* step) except -1:
        cdef size_t nbytes = 8 * (1 + (<Form><PyObject*>step[0]).count)
        memcpy(self.ordered.grow(nbytes), step, nbytes)
        return 0

    cdef bint conflicts(self, Form form, const Ref* refs, int place) noexcept:
        cdef const Usage* usage
        cdef int i
        for i in range(form.count):
            usage = &self.usage[number_of(refs[i])]
            if (usage.seen[place] if form.operands[i].written else usage.written[place]) == self.stamp:
                return True
        return False

    cdef bint fits(self, Call call, const Ref* refs) noexcept:
        """Whether each tile would see only its own part of what the group writes."""
        if call.rows * call.columns != self.rows * self.columns or self.group.size >= 8 * MAX_MEMBERS:
            return False
        if call.rows not in (1, self.rows) and self.rows != 1 or self.conflicts(call, refs, WAITING):
            return False
        cdef const Usage* usage
        cdef int i
        for i in range(call.count):
            usage = &self.usage[number_of(refs[i])]
            if (usage.seen[<int>IN_GROUP] if i == 0 else usage.written[<int>IN_GROUP]) == self.stamp:
                is_sum = call.loop == NULL and i == 0
                if usage.is_mixed or is_sum or not is_same(usage.view, view_of(call, refs, i)):
                    return False
        return True

    cdef void mark(self, Form form, const Ref* refs, int place) noexcept:
        cdef int i
        for i in range(form.count):
            self.usage[number_of(refs[i])].seen[place] = self.stamp
            if form.operands[i].written:
                self.usage[number_of(refs[i])].written[place] = self.stamp

    cdef int join(self, Call call, const int64_t* step) except -1:
        cdef Usage* usage
        cdef View view
        cdef int i
        if call.rows != 1 or not self.group.size:
            self.rows, self.columns = call.rows, call.columns
        self.group.push(<size_t>step)
        for i in range(call.count - 1, -1, -1):  # the output last
            usage, view = &self.usage[number_of(step[1 + i])], view_of(call, step + 1, i)
            if usage.seen[IN_GROUP] != self.stamp:
                usage.seen[IN_GROUP], usage.view, usage.uses_in_group = self.stamp, view, 0
                usage.is_mixed, usage.is_private, usage.block = False, i == 0, -1
            usage.uses_in_group += 1
            usage.is_mixed |= not is_same(usage.view, view) or call.loop == NULL and i == 0
            usage.is_private &= view.row_stride == FLAT and view.stride == item_size(call.arrays[i].dtype)
        self.mark(call, step + 1, IN_GROUP)
        return 0

    cdef int take(self, const int64_t* step) except -1:
        cdef Form form = <Form><PyObject*>step[0]
        cdef bint is_small = True
        cdef int i
        if type(form) is Call and ((<Call>form).loop != NULL or (<Call>form).reducer != NULL):
            if (<Call>form).rows * (<Call>form).columns >= LEAST_ELEMENTS:
                if self.group.size and not self.fits(<Call>form, step + 1):
                    self.close()
                return self.join(<Call>form, step)
        if not self.group.size:
            return self.emit(step)
        if not (form.is_barrier or form.may_fail):
            if not (self.conflicts(form, step + 1, IN_GROUP) or self.conflicts(form, step + 1, WAITING)):
                return self.emit(step)
            for i in range(form.count):
                is_small &= form.operands[i].end - form.operands[i].first <= SMALL_BYTES
            if is_small:
                self.mark(form, step + 1, WAITING)
                return self.waiting.push(<size_t>step)
        self.close()
        return self.emit(step)

    cdef int close(self) except -1:
        cdef int64_t i
        if self.group.size == 8:
            self.emit((<int64_t**>self.group.data)[0])
        elif self.group.size:
            self.emit_fused()
        for i in range(self.waiting.size // 8):
            self.emit((<int64_t**>self.waiting.data)[i])
        self.group.size, self.waiting.size, self.stamp = 0, 0, self.stamp + 1
        return 0

    cdef bint stays_in_tile(self, int64_t number) noexcept:
        cdef const Usage* usage = &self.usage[number]
        cdef const Region* region = &self.regions[number]
        cdef bint is_temporary = region.state == WRITTEN and not region.is_buffer
        return is_temporary and usage.is_private and not usage.is_mixed and (
            usage.block >= 0 or usage.uses == usage.uses_in_group
        )

    cdef int emit_fused(self) except -1:
        cdef Fused form = Fused()
        cdef Tiling* tiling = &form.tiling
        cdef const int64_t* step
        cdef Member* member
        cdef Usage* usage
        cdef View view
        cdef Call call
        cdef list free_blocks = []
        cdef int m, i, operands = 0
        cdef int64_t widest = 1, sums = 0
        self.forms.append(form)
        self.ordered.push(<size_t><PyObject*>form)
        form.members, form.partials, tiling.count = Vector(), Vector(), self.group.size // 8
        tiling.members = <Member*>form.members.grow(tiling.count * sizeof(Member))
        form.reserve(4 * tiling.count)
        for m in range(tiling.count):
            step, member = (<int64_t**>self.group.data)[m], &tiling.members[m]
            call = <Call><PyObject*>step[0]
            member.loop, member.reducer, member.divisor = call.loop, call.reducer, call.reals[0]
            member.count, member.is_flat = call.count, True
            form.cost += call.cost
            sums += call.loop == NULL
            for i in range(call.count):
                usage, view = &self.usage[number_of(step[1 + i])], view_of(call, step + 1, i)
                member.is_flat &= view.row_stride == FLAT
                member.planes[i] = Plane(NULL, view.row_stride, view.stride)
                if view.row_stride == FLAT:
                    member.planes[i].row_stride = self.columns * view.stride
                if self.stays_in_tile(number_of(step[1 + i])):
                    if usage.block < 0:
                        usage.block = free_blocks.pop() if free_blocks else tiling.blocks
                        tiling.blocks, widest = max(tiling.blocks, usage.block + 1), max(widest, view.stride)
                    member.operands[i] = -1 - usage.block
                    usage.uses_in_group -= 1
                    if usage.uses_in_group == 0:
                        free_blocks.append(usage.block)
                else:
                    member.operands[i] = operands
                    form.describe(operands, &call.arrays[i], i == 0)
                    self.ordered.push(step[1 + i])
                    operands += 1
        form.count = operands

        cdef int64_t area = TILE_BYTES // (max(widest, 4) * (tiling.blocks + 2)) & -64
        area = min(max(area, SHORTEST_TILE), LONGEST_TILE)
        tiling.rows, tiling.columns = self.rows, self.columns
        tiling.tile_rows, tiling.tile_columns = max(area // self.columns, 1), min(area, self.columns)
        tiling.tiles_across = ceil_div(self.columns, tiling.tile_columns)
        tiling.tiles = tiling.tiles_across * ceil_div(self.rows, tiling.tile_rows)
        tiling.block_bytes = area * widest + 64  # not whole pages, or the blocks would share cache sets
        form.cost *= tiling.tile_rows * tiling.tile_columns
        cdef char* partials = <char*>form.partials.grow(8 * sums * tiling.tiles)
        for m in range(tiling.count):
            if tiling.members[m].loop == NULL:
                tiling.members[m].partials, partials = partials, partials + 8 * tiling.tiles
        return 0


cdef Vector fused(Vector steps, const Region* regions, int64_t region_count, list forms):
    """The program with the steps whose addresses are in `steps`. New forms are added to `forms`."""
    cdef Scheduler scheduler = Scheduler()
    scheduler.ordered, scheduler.group, scheduler.waiting, scheduler.storage = [Vector() for _ in range(4)]
    scheduler.usage = <Usage*>scheduler.storage.grow(region_count * sizeof(Usage))
    scheduler.regions, scheduler.forms, scheduler.stamp = regions, forms, 1
    cdef const int64_t* step
    cdef int64_t position
    cdef int i
    for position in range(steps.size // 8):
        step = (<int64_t**>steps.data)[position]
        for i in range((<Form><PyObject*>step[0]).count):
            scheduler.usage[number_of(step[1 + i])].uses += 1
    for position in range(steps.size // 8):
        scheduler.take((<int64_t**>steps.data)[position])
    scheduler.close()
    return scheduler.ordered
