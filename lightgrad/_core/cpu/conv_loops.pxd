# simd/conv.h, which documents these.

from libc.stdint cimport int64_t

from lightgrad._core.kernels.codes cimport DTYPE_COUNT


cdef extern from "simd/conv.h" nogil:
    enum:
        MAX_LANES "LG_CONV_MAX_LANES"
        WINOGRAD_INPUT "LG_WINOGRAD_INPUT"
        WINOGRAD_WEIGHT "LG_WINOGRAD_WEIGHT"
        WINOGRAD_OUTPUT "LG_WINOGRAD_OUTPUT"
        WINOGRAD_OUTPUT_GRADIENT "LG_WINOGRAD_OUTPUT_GRADIENT"
        WINOGRAD_WEIGHT_GRADIENT "LG_WINOGRAD_WEIGHT_GRADIENT"
        WINOGRAD_MAPS "LG_WINOGRAD_MAPS"

    ctypedef struct Piece "lg_conv_piece":
        int64_t offset, count
        int64_t rows[MAX_LANES]

    ctypedef struct Transfer "lg_conv_transfer":
        char* tensor
        int64_t lanes, lane_stride
        char* staged
        int64_t pitch
        const Piece* pieces
        int64_t piece_count
        const char* bias
        int64_t bias_stride

    ctypedef struct Runs "lg_conv_runs":
        const char* run
        int64_t runs, run_size, stride, offset

    ctypedef struct Product "lg_conv_product":
        const char* a
        bint lanewise
        const int64_t* rows
        const int64_t* steps
        int64_t height, depth, row_run, step_run
        const char* b
        char* c
        int64_t b_pitch, c_pitch, vectors
        bint accumulate
        Runs* upcoming

    ctypedef struct Squares "lg_conv_squares":
        char* data
        const int64_t* offsets
        int64_t pitch, row_stride, column_stride

    ctypedef void (*TransferLoop "lg_conv_transfer_loop")(const Transfer* transfer) noexcept nogil
    ctypedef bint (*WinogradLoop "lg_winograd_loop")(const Squares* target, const Squares* source,
                                                     int64_t count, int64_t vectors) noexcept nogil

    ctypedef struct Arithmetic "lg_conv_arithmetic":
        int64_t lanes
        void (*product)(const Product* product) noexcept nogil
        void (*add_rows)(char* totals, const char* first, int64_t rows, int64_t pitch,
                         int64_t vectors) noexcept nogil

    ctypedef struct Loops "lg_conv_table":
        TransferLoop stage[<int>DTYPE_COUNT]
        TransferLoop unstage[<int>DTYPE_COUNT]
        const Arithmetic* arithmetic[<int>DTYPE_COUNT]
        WinogradLoop winograd[<int>WINOGRAD_MAPS]

    const Loops* loops_for "lg_conv_for"(int isa)
