// Attention and rotary positions on packed sentences, with their gradients and without padding.

#include "common.h"

// Rotary positions: in each head, x[i] and x[i + width / 2] turn together by the angle of their row's
// position. A direction of -1 turns them back, which is the gradient.
void rotate(Values out, Values x, Rows cos, Rows sin, const int64_t *positions, int64_t rows,
            int64_t heads, int64_t width, double direction) {
    int64_t half = width / 2;
    float sign = direction;
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        const float *c = from(cos, positions[row], half).data, *s = from(sin, positions[row], half).data;
        Block block = {row, 0, 1, heads * width};
        float room[2][block.columns];
        Rows input = load(x, block, room[0]), output = place_of(out, block, room[1]);
        for (int64_t h = 0; h < heads; h++) {
            float *in = from(input, 0, h * width).data, *turned = from(output, 0, h * width).data;
#pragma omp simd
            for (int64_t i = 0; i < half; i++) {
                turned[i] = in[i] * c[i] - sign * in[half + i] * s[i];
                turned[half + i] = in[half + i] * c[i] + sign * in[i] * s[i];
            }
        }
        store(out, block, room[1]);
    }
}

// A tile of c = a b, summed in registers. Element (i, j) of a is a[i * down + j * across].
static inline __attribute__((always_inline)) void tile(
    Rows c, const float *a, int64_t down, int64_t across, Rows b, int64_t inner, int rows, int vectors
) {
    Vector sums[4][2] = {0};
    for (int64_t j = 0; j < inner; j++)
        for (int i = 0; i < rows; i++)
            for (int v = 0; v < vectors; v++)
                sums[i][v] += a[i * down + j * across] * vector(b, j, 0)[v];
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) vector(c, i, 0)[v] = sums[i][v];
}

// c = a b, or c = a^T b, for matrices too small to repay a call to BLAS. Columns fill whole vectors.
static void product(Rows c, Rows a, int transposed, Rows b, int64_t rows, int64_t inner,
                    int64_t columns) {
    int64_t down = transposed ? 1 : a.stride, across = transposed ? a.stride : 1;
#define TILE(r, v) tile(from(c, i, j), a.data + i * down, down, across, from(b, 0, j), inner, r, v)
    for (int64_t i = 0; i < rows; i += rows < 4 ? 1 : 4) {
        if (rows >= 4 && i + 4 > rows) i = rows - 4;  // the last tile overlaps the one before
        for (int64_t j = 0; j < columns; j += 2 * LANES)
            if (j + LANES < columns) rows < 4 ? TILE(1, 2) : TILE(4, 2);
            else rows < 4 ? TILE(1, 1) : TILE(4, 1);
    }
}

// c = scale * a b^T, for a (t, width) and b (s, width). The rest of c's last vector is zero.
static void similarities(Rows c, Rows a, Rows b, int64_t t, int64_t s, int64_t width, float scale) {
    float turned[width * c.stride];
    memset(turned, 0, sizeof turned);
    for (int64_t j = 0; j < s; j++)
        for (int64_t d = 0; d < width; d++) turned[d * c.stride + j] = scale * from(b, j, d).data[0];
    product(c, a, 0, (Rows){turned, c.stride}, t, width, c.stride);
}

// p = softmax(q k^T / sqrt(d_k))^T, for one head of one sentence. With a row for each key, a vector
// holds several queries, and no sum has to cross its lanes.
static void weights(Rows p, Rows q, Rows k, int64_t t, int64_t s, int64_t d_k, int64_t causal) {
    similarities(p, k, q, s, t, d_k, 1 / sqrtf(d_k));
    for (int32_t first = 0; first < t; first += LANES) {
        float top[LANES], sum[LANES];
        EACH_LANE top[lane] = -INFINITY, sum[lane] = 0;
        for (int32_t j = 0; j < s; j++) {
            float *z = from(p, j, first).data;
            int32_t hidden = causal ? j - first : 0;  // so many lanes lie to the left of key j
            EACH_LANE {
                z[lane] = lane < hidden ? -INFINITY : z[lane];
                top[lane] = z[lane] > top[lane] ? z[lane] : top[lane];
            }
        }
        for (int32_t j = 0; j < s; j++) {
            float *z = from(p, j, first).data;
            EACH_LANE sum[lane] += z[lane] = exponential(z[lane] - top[lane]);
        }
        Vector share = 1 / *(Vector *)sum;
        for (int32_t j = 0; j < s; j++) *vector(p, j, first) *= share;
    }
}

typedef struct {
    const int32_t *queries, *keys;  // where each sentence starts, and where the last one ends
    int64_t sentences, heads, d_k, d_v, causal;
} Shape;

// Turns the gradient of a softmax's output p (s, t) into that of its input, in place.
static void through_softmax(Rows d_p, Rows p, int64_t t, int64_t s) {
    for (int64_t i = 0; i < t; i += LANES) {
        Vector mean = {0};
        for (int64_t j = 0; j < s; j++) mean += *vector(p, j, i) * *vector(d_p, j, i);
        for (int64_t j = 0; j < s; j++)
            *vector(d_p, j, i) = *vector(p, j, i) * (*vector(d_p, j, i) - mean);
    }
}

// Sets a block of a tensor to the product a b, or a^T b.
static inline void set_to_product(Values tensor, Block block, float *room, Rows a, int transposed,
                                  Rows b, int64_t inner) {
    product(place_of(tensor, block, room), a, transposed, b, block.rows, inner, block.columns);
    store(tensor, block, room);
}

// Scaled dot-product attention (equation 1) on packed sentences. If d_out is given, this computes
// the gradients of q, k and v instead, and out is unused.
void attention(Shape is, Values q, Values k, Values v, Values out, Values d_out, Values d_q,
               Values d_k, Values d_v) {
#pragma omp parallel for schedule(dynamic, 4)
    for (int64_t b = 0; b < is.sentences; b++) {
        int64_t t0 = is.queries[b], t = is.queries[b + 1] - t0;
        int64_t s0 = is.keys[b], s = is.keys[b + 1] - s0, width = whole_vectors(t);
        if (!t) continue;
        int64_t largest_block = (t > s ? t : s) * (is.d_k > is.d_v ? is.d_k : is.d_v);
        float room[5][q.is_bf16 ? largest_block : 1], scratch[2][s * width];
        Rows p = {scratch[0], width}, d_p = {scratch[1], width};
        for (int64_t h = 0; h < is.heads; h++) {
            Block of_q = {t0, h * is.d_k, t, is.d_k}, of_out = {t0, h * is.d_v, t, is.d_v};
            Block of_k = {s0, h * is.d_k, s, is.d_k}, of_v = {s0, h * is.d_v, s, is.d_v};
            Rows queries = load(q, of_q, room[0]);
            Rows keys = load(k, of_k, room[1]);
            Rows values = load(v, of_v, room[2]);
            weights(p, queries, keys, t, s, is.d_k, is.causal);
            if (!d_out.data) {
                set_to_product(out, of_out, room[3], p, 1, values, s);
                continue;
            }
            Rows d_heads = load(d_out, of_out, room[4]);
            set_to_product(d_v, of_v, room[3], p, 0, d_heads, t);
            similarities(d_p, values, d_heads, s, t, is.d_v, 1 / sqrtf(is.d_k));
            through_softmax(d_p, p, t, s);
            set_to_product(d_q, of_q, room[3], d_p, 1, keys, s);
            set_to_product(d_k, of_k, room[3], d_p, 0, queries, t);
        }
    }
}
