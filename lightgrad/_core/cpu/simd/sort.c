#include "sort.h"

#include "vector.h"

#define LG_TEMPLATE "sort_body.h"
#include "template.h"

#define element int64_t
#define NAME(name) name##_i64
#include "sort_body.h"

const lg_sort_table LG_TABLE(lg_sort) = {
    {[LG_FLOAT32] = first_extremes_f32, [LG_FLOAT64] = first_extremes_f64, [LG_INT64] = first_extremes_i64},
};
