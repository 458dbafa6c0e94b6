# Tiles: copies of a few columns, which the products can read as a packed right operand and write as their
# result. Only triangles of a few rows are left to substitution.

from libc.stdint cimport int64_t

from lightgrad._core.cpu.blocks cimport (
    STRIP_ROWS, BlockKernels, Matrix, RightOperand, Upcoming, Update, blocks_table, column_range, dense,
    last_two_axes, multiply_ahead, row_range, scaling, whole_vectors,
)
from lightgrad._core.cpu.isa cimport current_isa
from lightgrad._core.cpu.ranges cimport ceil_div
from lightgrad._core.kernels.array cimport Array, item_size
from lightgrad._core.kernels.codes cimport DTYPE_COUNT, FLOAT32
from lightgrad._core.kernels.pool cimport thread_scratch


cdef extern from "simd/linalg.h" nogil:
    enum:
        TINY_SIDE "LG_TINY_SIDE"

    ctypedef struct TileKernels "lg_tile_kernels":
        void (*substitute)(const Matrix* x, const Matrix* a, int upper, int unit) noexcept nogil
        void (*factor)(const Matrix* tile) noexcept nogil
        void (*solve_symmetric)(const Matrix* tile, const Matrix* lower) noexcept nogil
        void (*factor_panel)(const Matrix* tile, int64_t* swaps) noexcept nogil
        void (*factor_tiny)(const Matrix* m, int64_t* swaps) noexcept nogil
        void (*solve_vector)(char* x, const Matrix* a, int upper, int unit) noexcept nogil
        void (*swap_rows)(const Matrix* m, const int64_t* swaps, int64_t count) noexcept nogil
        void (*store)(const Matrix* target, const Matrix* tile, const int64_t* order) noexcept nogil
        void (*move_columns)(const Matrix* m, const int64_t* order, char* spare) noexcept nogil
        int (*is_within)(const Matrix* m, double low, double high) noexcept nogil
        void (*transpose)(const Matrix* target, const Matrix* source) noexcept nogil

    ctypedef struct Table "lg_linalg_table":
        const TileKernels* of[<int>DTYPE_COUNT]

    const Table* table_for "lg_linalg_for"(int isa)
    int64_t place "lg_place"(const int64_t* order, int64_t i, int64_t n)
    unsigned int flush_denormals "lg_flush_denormals"(bint wanted)
    void restore_denormals "lg_restore_denormals"(bint wanted, unsigned int mode)


cdef enum:
    TILE_BYTES = 256  # of a row: the widest panel
    WIDEST_TILE = TILE_BYTES // 4
    BLOCK_DEPTH = 64 * STRIP_ROWS
    ROW_WORK = 1024  # multiply-adds that moving a row of a tile in and out and dividing it are worth

cdef struct Tools:
    const BlockKernels* blocks
    const TileKernels* tiles
    bint flush  # denormals
    bint out_of_memory


cdef inline Tools tools_for(const Array* a) noexcept:
    cdef int isa = current_isa()
    return Tools(blocks_table(isa).of[<int>a.dtype], table_for(isa).of[<int>a.dtype], False, False)


cdef inline char* scratch_for(Tools* tools, int64_t size) noexcept nogil:
    cdef char* scratch = <char*>thread_scratch(size)
    if scratch == NULL:
        tools.out_of_memory = True
    return scratch


cdef inline Matrix member_of(const Array* batch, int64_t index) noexcept nogil:
    cdef Matrix member = last_two_axes(batch)
    member.data += index * batch.strides[0] * item_size(batch.dtype)
    return member


cdef inline Matrix part(Matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns) noexcept nogil:
    return column_range(row_range(m, row, rows), column, columns)


cdef inline double value_at(Matrix m, int64_t row, int64_t column) noexcept nogil:
    cdef int64_t offset = row * m.row_stride + column * m.column_stride
    return (<float*>m.data)[offset] if m.dtype == FLOAT32 else (<double*>m.data)[offset]


cdef inline void set_value(Matrix m, int64_t row, int64_t column, double value) noexcept nogil:
    cdef int64_t offset = row * m.row_stride + column * m.column_stride
    if m.dtype == FLOAT32:
        (<float*>m.data)[offset] = <float>value
    else:
        (<double*>m.data)[offset] = value


cdef inline Matrix tile_from(const Tools* tools, char* data, Matrix source) noexcept nogil:
    cdef int64_t width = whole_vectors(tools.blocks, source.columns)
    tools.blocks.pack(data, width, &source)
    return dense(data, source.dtype, source.rows, source.columns, width)


cdef inline void store_tile(const Tools* tools, Matrix target, Matrix tile) noexcept nogil:
    tools.tiles.store(&target, &tile, NULL)


cdef inline Matrix padded(Matrix tile) noexcept nogil:
    """Whole vectors are quicker to write than their first lanes."""
    tile.columns = tile.row_stride
    return tile


cdef inline void subtract_product(const Tools* tools, Matrix c, double scale, Matrix a,
                                  Matrix tile) noexcept nogil:
    """c = scale * c - a @ tile"""
    cdef const BlockKernels* kernels = tools.blocks
    cdef RightOperand right = RightOperand(kernels, False, NULL, tile.row_stride, kernels.panel_columns)
    cdef Update update = scaling(-1, scale)
    cdef Upcoming upcoming
    cdef Matrix block
    cdef int64_t index
    for index in range(max(ceil_div(a.columns, BLOCK_DEPTH), <int64_t>(scale != 1))):
        block = column_range(a, index * BLOCK_DEPTH, BLOCK_DEPTH)
        right.data = row_range(tile, index * BLOCK_DEPTH, BLOCK_DEPTH).data
        upcoming.left.runs = upcoming.right.runs = 0
        multiply_ahead(&c, &block, &right, &update, &upcoming, c.rows > STRIP_ROWS)
        update.beta = 1


cdef inline void solve_tile(const Tools* tools, Matrix tile, Matrix a, bint upper, bint unit) noexcept nogil:
    cdef int64_t done = 0, rows, row, first
    cdef Matrix strip, triangle
    while done < tile.rows:
        rows = min(<int64_t>STRIP_ROWS, tile.rows - done)
        row = tile.rows - done - rows if upper else done
        first = row + rows if upper else 0  # of the rows that are done
        strip, triangle = padded(row_range(tile, row, rows)), part(a, row, rows, row, rows)
        subtract_product(tools, strip, 1, part(a, row, rows, first, done), row_range(tile, first, done))
        tools.tiles.substitute(&strip, &triangle, upper, unit)
        done += rows
