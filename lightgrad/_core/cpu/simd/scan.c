#include "scan.h"

#include "widening.h"

#define total double
#define LG_TEMPLATE "scan_body.h"
#include "template.h"
#undef total

/* Integers are unsigned, so that overflow wraps. */
#define element uint64_t
#define total uint64_t
#define NAME(name) name##_i64
#include "scan_body.h"

const lg_scan_table LG_TABLE(lg_scan) = {
    .scan = {[LG_FLOAT32] = scan_f32, [LG_FLOAT64] = scan_f64, [LG_INT64] = scan_i64},
    .product_backward = {[LG_FLOAT32] = product_backward_f32, [LG_FLOAT64] = product_backward_f64},
};
