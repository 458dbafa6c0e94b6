#include "norm.h"

#include "rows.h"

/* Like ROW_SUM, for two sums in one pass: of `a`, and of `a` times `b`. For each vector `...` runs first. */
#define ROW_SUMS(sum, products, i, n, columns, a, b, ...)                                      \
    do {                                                                                       \
        enum { STRETCH = 32 * LANES };                                                         \
        double earlier_sum = 0, earlier_products = 0;                                          \
        for (int64_t start_ = 0;; start_ += STRETCH) {                                         \
            int64_t stop_ = (columns) - start_ > STRETCH ? start_ + STRETCH : (columns);       \
            vreal recent_sum = vconst(0), recent_products = vconst(0);                         \
            FOR_VECTORS(i, n, start_, stop_, {                                                 \
                __VA_ARGS__                                                                    \
                vreal a_ = vkeep_first(a, n, 0);                                               \
                recent_sum += a_;                                                              \
                recent_products += a_ * vkeep_first(b, n, 0);                                  \
            });                                                                                \
            sum = vreduce_sum(recent_sum), products = vreduce_sum(recent_products);            \
            if ((columns) <= STRETCH) break;                                                   \
            sum = (real)(earlier_sum += sum), products = (real)(earlier_products += products); \
            if (stop_ == (columns)) break;                                                     \
        }                                                                                      \
    } while (0)

#define LG_TEMPLATE "norm_body.h"
#define LG_TEMPLATE_NARROW
#include "template.h"

const lg_norm_table LG_TABLE(lg_norm) = {
    .forward = EACH_FLOATING(rms_norm),
    .backward = EACH_FLOATING(rms_norm_backward),
};
