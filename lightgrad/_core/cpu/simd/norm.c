#include "norm.h"

#include "rows.h"

/* Like ROW_SUM, for two sums in one pass: of `a`, and of `a` times `b`. For each vector `...` runs first. */
#define ROW_SUMS(sum, products, i, n, columns, a, b, ...)                                \
    do {                                                                                 \
        enum { STRETCH = 32 * LANES };                                                   \
        double sum_ = 0, products_ = 0;                                                  \
        for (int64_t start_ = 0; start_ < (columns); start_ += STRETCH) {                \
            int64_t stop_ = (columns) - start_ > STRETCH ? start_ + STRETCH : (columns); \
            vreal recent_sum = vconst(0), recent_products = vconst(0);                   \
            FOR_VECTORS(i, n, start_, stop_, {                                           \
                __VA_ARGS__                                                              \
                vreal a_ = vkeep_first(a, n, 0);                                         \
                recent_sum += a_;                                                        \
                recent_products += a_ * vkeep_first(b, n, 0);                            \
            });                                                                          \
            sum_ += vreduce_sum(recent_sum);                                             \
            products_ += vreduce_sum(recent_products);                                   \
        }                                                                                \
        sum = (real)sum_, products = (real)products_;                                    \
    } while (0)

#define LG_TEMPLATE "norm_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_norm_table LG_TABLE(lg_norm) = {
    .forward = EACH_FLOATING(rms_norm),
    .backward = EACH_FLOATING(rms_norm_backward),
};
