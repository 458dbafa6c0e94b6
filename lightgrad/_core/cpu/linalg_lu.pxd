# The LU factorisation of one matrix. A panel stays with one thread, since moving blocks between cores would
# take as long as the arithmetic. Each is factored while the later ones get the previous step.

from libc.math cimport M_LN2, fabs, frexp, isnormal, ldexp, log
from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport Matrix, row_range, transposed
from lightgrad._core.cpu.linalg_sweeps cimport Sweep, Task, columns_of, panel_from, run_task
from lightgrad._core.cpu.linalg_tiles cimport (
    TINY_SIDE, padded, set_value, solve_tile, store_tile, subtract_product, tile_from, value_at,
)
from lightgrad._core.cpu.tasks cimport for_each


cdef enum:
    # A panel that gets several steps at once leaves the cache less often, but fewer are there to share.
    LONGEST_LAG = 4
    PANELS_PER_TURN = 8

    EXACT_SIDE = 16
    EXACT_FACTOR = 1 << 26  # a difference of two products of smaller integers fits a double


cdef inline void exchange_rows(const Sweep* sweep, int64_t index, int64_t step) noexcept nogil:
    cdef Matrix panel = padded(panel_from(sweep, index, step))
    sweep.tools.tiles.swap_rows(&panel, sweep.swaps + step * sweep.side, min(sweep.side, panel.rows))


cdef inline void apply_step(const Sweep* sweep, int64_t index, int64_t step) noexcept nogil:
    exchange_rows(sweep, index, step)
    cdef Matrix top = row_range(panel_from(sweep, index, step), 0, sweep.side)
    solve_tile(sweep.tools, top, panel_from(sweep, step, step), False, True)
    cdef Matrix rest = padded(panel_from(sweep, index, step + 1))
    subtract_product(sweep.tools, rest, 1, panel_from(sweep, step, step + 1), top)


cdef inline void factor_panel(const Sweep* sweep, int64_t index) noexcept nogil:
    cdef Matrix panel = panel_from(sweep, index, index), source = transposed(panel), tile = sweep.pivoting
    tile.rows, tile.columns = source.rows, source.columns
    sweep.tools.blocks.pack(tile.data, tile.row_stride, &source)
    sweep.tools.tiles.factor_panel(&tile, sweep.swaps + index * sweep.side)
    sweep.tools.tiles.transpose(&panel, &tile)


cdef inline void advance_share(const Sweep* sweep, int64_t share) noexcept nogil:
    """Factors panel `column`. Every `lag`th of the later ones catches up on the steps that it has missed."""
    cdef int64_t column = sweep.column, index = column, step
    cdef Matrix source
    while index < sweep.count:
        if index // sweep.lag % sweep.shares == share:
            if index % sweep.lag == column:  # its first turn
                source = columns_of(sweep, sweep.given, index)
                tile_from(sweep.tools, panel_from(sweep, index, 0).data, source)
            for step in range(max(column - sweep.lag, 0), column):
                apply_step(sweep, index, step)
            if index == column:
                factor_panel(sweep, index)
        index += sweep.lag


cdef inline void store_share(const Sweep* sweep, int64_t share) noexcept nogil:
    cdef int64_t index, step
    for index in range(sweep.count):
        if index // sweep.lag % sweep.shares == share:
            for step in range(index + 1, sweep.count):
                exchange_rows(sweep, index, step)
            store_tile(sweep.tools, columns_of(sweep, sweep.out, index), panel_from(sweep, index, 0))


cdef inline void for_shares(Sweep* sweep, Task task) noexcept nogil:
    sweep.task, sweep.first_row = task, 0
    for_each(sweep.shares, run_task, sweep, sweep.shares > 1)


cdef inline bint is_singular_in_integers(Matrix m) noexcept nogil:
    """Whether a small matrix of small integers is singular, which rounding tends to hide. Bareiss's
    elimination is exact. False for all other matrices."""
    cdef double a[EXACT_SIDE][EXACT_SIDE]
    cdef double previous = 1
    cdef int64_t n = m.rows, step, row, column, best
    for row in range(n):
        for column in range(n):
            a[row][column] = value_at(m, row, column)
            if not fabs(a[row][column]) < EXACT_FACTOR or a[row][column] != <int>a[row][column]:
                return False
    for step in range(n):
        best = step
        while best < n and a[best][step] == 0:
            best += 1
        if best == n:
            return True
        for column in range(step, n):
            a[step][column], a[best][column] = a[best][column], a[step][column]
        for row in range(step + 1, n):
            for column in range(step + 1, n):
                a[row][column] = (a[row][column] * a[step][step] - a[row][step] * a[step][column]) / previous
                if fabs(a[row][column]) >= EXACT_FACTOR:
                    return False
        previous = a[step][step]
    return False


cdef inline void clear_smallest_pivot(Matrix lu) noexcept nogil:
    cdef int64_t row, smallest = 0
    for row in range(lu.rows):
        if fabs(value_at(lu, row, row)) < fabs(value_at(lu, smallest, smallest)):
            smallest = row
    set_value(lu, smallest, smallest, 0)


cdef inline void summarise(double* summary, Matrix lu, double sign) noexcept nogil:
    cdef double fraction = sign, pivot  # the product so far is fraction * 2 ** exponent
    cdef int64_t row
    cdef int exponent = 0, of_pivot = 0, of_fraction = 0
    for row in range(lu.rows):
        pivot = value_at(lu, row, row)
        if isnormal(fraction * pivot):
            fraction *= pivot
        else:
            fraction = frexp(fraction, &of_fraction) * frexp(pivot, &of_pivot)
            exponent += of_fraction + of_pivot
    summary[0] = 0 if fraction == 0 else fraction if exponent == 0 else ldexp(fraction, exponent)
    summary[1] = 0 if fraction == 0 else -1 if fraction < 0 else 1
    summary[2] = log(fabs(summary[0])) if isnormal(summary[0]) else log(fabs(fraction)) + exponent * M_LN2


cdef inline void factor_with_pivots(Sweep* sweep, int64_t* order, double* summary) noexcept nogil:
    cdef int64_t n = sweep.out.rows, column, row, other, sign = 1
    if n <= TINY_SIDE:
        sweep.tools.tiles.factor_tiny(&sweep.out, sweep.swaps)
    else:
        sweep.lag = max(1, min(sweep.count // sweep.shares // PANELS_PER_TURN, <int64_t>LONGEST_LAG))
        for column in range(sweep.count):
            sweep.column = column
            for_shares(sweep, advance_share)
        for_shares(sweep, store_share)
    for row in range(n):
        order[row] = row
    for row in range(n):
        other = sweep.swaps[row] + (0 if row < sweep.side else row - row % sweep.side)
        order[row], order[other] = order[other], order[row]
        sign = sign if other == row else -sign
    if n <= EXACT_SIDE and is_singular_in_integers(sweep.given):
        clear_smallest_pivot(sweep.out)
    summarise(summary, sweep.out, sign)
