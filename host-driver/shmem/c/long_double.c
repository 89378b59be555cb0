/* The calls that pass a `long double` by value, and its arithmetic. The library exports them. */
#include <stddef.h>

typedef long double wide;

void pshmem_ctx_longdouble_put(void *ctx, wide *dest, const wide *source, size_t count, int pe);
void pshmem_ctx_longdouble_get(void *ctx, wide *dest, const wide *source, size_t count, int pe);

static void *const DEFAULT_CONTEXT = (void *)1;

void ferrule_ctx_wide_p(void *ctx, wide *dest, wide value, int pe) {
    pshmem_ctx_longdouble_put(ctx, dest, &value, 1, pe);
}

void ferrule_wide_p(wide *dest, wide value, int pe) {
    ferrule_ctx_wide_p(DEFAULT_CONTEXT, dest, value, pe);
}

wide ferrule_ctx_wide_g(void *ctx, const wide *source, int pe) {
    wide value;
    pshmem_ctx_longdouble_get(ctx, &value, source, 1, pe);
    return value;
}

wide ferrule_wide_g(const wide *source, int pe) {
    return ferrule_ctx_wide_g(DEFAULT_CONTEXT, source, pe);
}

/* As `Operator` in src/arithmetic.rs. */
enum operator { MAX, MIN, SUM, PRODUCT };

void ferrule_wide_combine(enum operator op, wide *left, const wide *right) {
    wide a = *left, b = *right;
    *left = op == SUM ? a + b : op == PRODUCT ? a * b : (op == MAX ? b > a : b < a) ? b : a;
}
