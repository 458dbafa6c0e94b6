# The Cholesky factorisation of one matrix, and its derivative. The blocks of a column are tasks.

from libc.stdint cimport int64_t
from libc.string cimport memset

from lightgrad._core.cpu.blocks cimport Matrix, row_range, transposed
from lightgrad._core.cpu.linalg_sweeps cimport Sweep, block_of, columns_of, for_rows, panel_from
from lightgrad._core.cpu.linalg_tiles cimport (
    TILE_BYTES, WIDEST_TILE, padded, part, scratch_for, solve_tile, store_tile, subtract_product, tile_from,
)
from lightgrad._core.kernels.array cimport item_size


cdef enum:
    SQUARE_BYTES = WIDEST_TILE * TILE_BYTES


cdef inline void reduce_block(const Sweep* sweep, int64_t row) noexcept nogil:
    """Panel i gathers the transpose of the factor's row of blocks i. This takes the finished columns' share
    from a block of the matrix, and factors it if it is on the diagonal."""
    cdef Matrix source = transposed(block_of(sweep, sweep.given, row, sweep.column))
    cdef Matrix tile = tile_from(sweep.tools, panel_from(sweep, row, sweep.column).data, source)
    cdef int64_t done = sweep.column * sweep.side
    cdef Matrix finished = part(sweep.out, done, sweep.side, 0, done), target
    subtract_product(sweep.tools, padded(tile), 1, finished, panel_from(sweep, row, 0))
    if row == sweep.column:
        target = block_of(sweep, sweep.out, row, row)
        sweep.tools.tiles.factor(&tile)
        sweep.tools.tiles.transpose(&target, &tile)


cdef inline void finish_block(const Sweep* sweep, int64_t row) noexcept nogil:
    cdef Matrix tile = row_range(panel_from(sweep, row, sweep.column), 0, sweep.side)
    cdef Matrix below = block_of(sweep, sweep.out, row, sweep.column)
    cdef Matrix above = block_of(sweep, sweep.out, sweep.column, row)
    solve_tile(sweep.tools, tile, block_of(sweep, sweep.out, sweep.column, sweep.column), False, False)
    sweep.tools.tiles.transpose(&below, &tile)
    cdef int64_t line
    for line in range(above.rows):
        memset(row_range(above, line, 1).data, 0, above.columns * item_size(above.dtype))


cdef inline void factor(Sweep* sweep) noexcept nogil:
    cdef int64_t column
    for column in range(sweep.count):
        sweep.column = column
        for_rows(sweep, column, reduce_block)
        for_rows(sweep, column + 1, finish_block)


cdef inline void pack_factor(const Sweep* sweep, int64_t index) noexcept nogil:
    cdef Matrix panel = panel_from(sweep, index, index + 1)
    cdef Matrix below = row_range(sweep.lower, sweep.lower.rows - panel.rows, panel.rows)
    tile_from(sweep.tools, panel.data, columns_of(sweep, below, index))


cdef inline void differentiate_block(const Sweep* sweep, int64_t row, int64_t column,
                                     char* scratch) noexcept nogil:
    """Solves tril(out @ lower) = tril(given) / 2 for one block of `out`, from those to its right."""
    cdef Matrix panel = panel_from(sweep, column, column + 1)
    cdef Matrix known = part(sweep.out, row * sweep.side, sweep.side, sweep.out.rows - panel.rows, panel.rows)
    cdef Matrix rest = tile_from(sweep.tools, scratch, block_of(sweep, sweep.given, row, column))
    subtract_product(sweep.tools, padded(rest), 0.5, known, panel)
    cdef Matrix tile = tile_from(sweep.tools, scratch + SQUARE_BYTES, transposed(rest))
    cdef Matrix triangle = block_of(sweep, sweep.lower, column, column)
    cdef Matrix below = block_of(sweep, sweep.out, row, column)
    if row == column:
        sweep.tools.tiles.solve_symmetric(&tile, &triangle)
    else:
        solve_tile(sweep.tools, tile, transposed(triangle), True, False)
        sweep.tools.tiles.transpose(&below, &tile)
    store_tile(sweep.tools, block_of(sweep, sweep.out, column, row), tile)


cdef inline void differentiate_row(const Sweep* sweep, int64_t row) noexcept nogil:
    """A diagonal block is put off until the next column, where only its own row waits for it."""
    cdef char* scratch = scratch_for(sweep.tools, 2 * SQUARE_BYTES)
    if scratch != NULL and row == sweep.column + 1:
        differentiate_block(sweep, row, row, scratch)
    if scratch != NULL and sweep.column >= 0:
        differentiate_block(sweep, row, sweep.column, scratch)


cdef inline void differentiate(Sweep* sweep) noexcept nogil:
    cdef int64_t row
    for_rows(sweep, 0, pack_factor)
    for row in range(sweep.count - 1, -1, -1):
        sweep.column = row - 1
        for_rows(sweep, row, differentiate_row)
