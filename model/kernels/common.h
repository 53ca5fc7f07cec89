// What the CPU kernels share: views of matrices, conversion to and from bf16, and the softmax.
//
// Every kernel has a plain PyTorch twin, and a test holds it to that. Threads divide whole rows
// or sentences among them, so their number never changes a result.

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define LANES 8
#define EACH_LANE _Pragma("omp simd") for (int32_t lane = 0; lane < LANES; lane++)
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef struct { float *data; int64_t stride; } Rows;  // a matrix whose rows may lie apart

static inline Rows from(Rows m, int64_t row, int64_t column) {
    return (Rows){m.data + row * m.stride + column, m.stride};
}

static inline Vector *vector(Rows m, int64_t row, int64_t column) {
    return (Vector *)from(m, row, column).data;
}

static inline int64_t whole_vectors(int64_t n) { return (n + LANES - 1) / LANES * LANES; }

// e^x for x <= 0, as 2^n e^r with a small r. Unlike libm's, the compiler can vectorise it.
// It gives 0 below e^-60, since tinier numbers would slow the products that follow.
static inline float exponential(float x) {
    float n = rintf(x * 1.44269504f), r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24
                     + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))))));
    union { uint32_t bits; float value; } power = {((uint32_t)(int32_t)n + 127) << 23};
    return x < -60 ? 0 : series * power.value;
}

static inline float largest(const float *z, int64_t n) {
    float top = -INFINITY;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < n; i++) top = z[i] > top ? z[i] : top;
    return top;
}

// Overwrites z with its softmax, minus the constant `less`. Returns log(sum(e^z)).
static inline float softmax(float *z, int64_t n, float less) {
    float top = largest(z, n), sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < n; i++) sum += z[i] = exponential(z[i] - top);
    float share = 1 / sum;
    for (int64_t i = 0; i < n; i++) z[i] = z[i] * share - less;
    return top + logf(sum);
}

// A tensor's rows, in fp32 or in bf16. Kernels compute in fp32, on blocks small enough to stay in
// the cache, so that a bf16 tensor is never converted as a whole.
typedef struct { void *data; int64_t stride, is_bf16; } Values;
typedef struct { int64_t row, column, rows, columns; } Block;
typedef union { uint32_t bits; float value; } FloatBits;

static inline float from_bf16(uint16_t bits) { return (FloatBits){(uint32_t)bits << 16}.value; }

// Rounds to the nearest bf16, and a tie to the even one. A NaN stays a NaN.
static inline uint16_t to_bf16(float value) {
    uint32_t bits = (FloatBits){.value = value}.bits;
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return value == value ? rounded : 0x7FC0;
}

// Where a block's floats stand: in the tensor itself if that is fp32, and otherwise in `room`.
static inline Rows place_of(Values tensor, Block block, float *room) {
    if (tensor.is_bf16) return (Rows){room, block.columns};
    return from((Rows){tensor.data, tensor.stride}, block.row, block.column);
}

static inline uint16_t *bf16_row(Values tensor, Block block, int64_t row) {
    return (uint16_t *)tensor.data + (block.row + row) * tensor.stride + block.column;
}

// Returns a block of a tensor as floats, at its `place_of`.
static inline Rows load(Values tensor, Block block, float *room) {
    for (int64_t row = 0; tensor.is_bf16 && row < block.rows; row++) {
        const uint16_t *stored = bf16_row(tensor, block, row);
#pragma omp simd
        for (int64_t i = 0; i < block.columns; i++) room[row * block.columns + i] = from_bf16(stored[i]);
    }
    return place_of(tensor, block, room);
}

// Puts a block into its tensor, from its `place_of`.
static inline void store(Values tensor, Block block, const float *room) {
    for (int64_t row = 0; tensor.is_bf16 && row < block.rows; row++) {
        uint16_t *stored = bf16_row(tensor, block, row);
#pragma omp simd
        for (int64_t i = 0; i < block.columns; i++) stored[i] = to_bf16(room[row * block.columns + i]);
    }
}
