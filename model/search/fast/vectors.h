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
INLINE Vector larger(Vector a, Vector b) {
#if LANES == 8 && defined(__AVX__)
    return __builtin_ia32_maxps256(a, b);  // GCC does not find this instruction by itself.
#else
    return where(a > b, a, b);
#endif
}

// Exchanges each lane with the one that lies so far from it.
INLINE Vector swapped(Vector x, int distance) {
#if LANES == 16 && !defined(__clang__)  // GCC would move each of so many lanes by itself.
    const Integers places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return __builtin_shuffle(x, places ^ distance);
#else
    Vector result;
    EACH_LANE result[lane] = x[lane ^ distance];
    return result;
#endif
}

#define EACH_DISTANCE \
    _Pragma("GCC unroll 4") for (int distance = LANES / 2; distance > 0; distance /= 2)

INLINE float sum_of_lanes(Vector x) {
    EACH_DISTANCE x += swapped(x, distance);
    return x[0];
}

INLINE float largest_lane(Vector x) {
    EACH_DISTANCE x = larger(x, swapped(x, distance));
    return x[0];
}

// Returns the vector that starts at x[i], with the filler in any lane beyond the row's size.
INLINE Vector vector_at(const float *x, int64_t i, int64_t size, float filler) {
    if (__builtin_expect(i + LANES <= size, 1)) return *(const Vector *)(x + i);
    float rest[LANES];
    EACH_LANE rest[lane] = i + lane < size ? x[i + lane] : filler;
    return *(Vector *)rest;
}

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
