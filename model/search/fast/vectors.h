// Vectors as wide as the processor's registers, and the arithmetic that the other files share.

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef struct { float *data; int64_t stride; } Rows;  // a matrix whose rows may lie apart

const int64_t lanes = LANES;

INLINE float *row_of(Rows matrix, int64_t row) { return matrix.data + row * matrix.stride; }

INLINE Rows rows_from(Rows matrix, int64_t row) {
    return (Rows){row_of(matrix, row), matrix.stride};
}

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE Vector all_lanes(float x) { return x - (Vector){0}; }

// Takes each lane from `yes` where the comparison holds, and from `no` elsewhere.
INLINE Vector where(Integers comparison, Vector yes, Vector no) {
    return (Vector)((comparison & (Integers)yes) | (~comparison & (Integers)no));
}

// The larger in each lane. A NaN in b is passed on.
INLINE Vector larger(Vector a, Vector b) { return where(a > b, a, b); }

// e^x for x <= 0, as 2^n e^r with a small r. It gives 0 below e^-60, since tinier numbers would
// slow the products that follow.
INLINE Vector exponential(Vector x) {
    const float rounder = 12582912;  // Adding this leaves a whole number in the lowest bits.
    Vector shifted = x * 1.44269504f + rounder;
    Vector n = shifted - rounder;
    Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Vector series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24
                      + r * (1.f / 120 + r * (1.f / 720))))));
    Vector power = (Vector)(((Integers)shifted + 127) << 23);
    return where(x < -60, all_lanes(0), series * power);
}
