// CPU kernels for the steps between a Transformer's matrix products: the loss, dropout, attention
// and beam search. Each makes one pass over its data, and needs no padding.
//
// Every function has a plain PyTorch twin, and a test holds it to that. Threads divide whole rows
// or sentences among them, so their number never changes a result.

#include <math.h>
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

// ---- The loss ----

// Each row of logits gives its smoothed loss, and is replaced by that loss's gradient.
void cross_entropy(Rows logits, const int64_t *gold, float *losses, int64_t rows, int64_t size,
                   double smoothing) {
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        float *z = from(logits, row, 0).data, right = z[gold[row]], sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < size; i++) sum += z[i];
        float log_sum = softmax(z, size, smoothing / size);
        losses[row] = log_sum - (1 - smoothing) * right - smoothing * sum / size;
        z[gold[row]] -= 1 - smoothing;
    }
}

// ---- Dropout ----

// out = base + Dropout(x), where base may be null. The mask is a hash of the seed and the place,
// so the backward pass makes it again instead of keeping it.
void dropout(float *out, const float *base, const float *x, int64_t n, int64_t seed, double p) {
    uint32_t threshold = p * 4294967296.0, offset = seed, salt = seed >> 32;
    float gain = 1 / (1 - p);
#pragma omp parallel for simd
    for (int64_t i = 0; i < n; i++) {
        uint32_t hash = ((uint32_t)i + offset) * 0x9E3779B1u;
        hash = (hash ^ hash >> 16 ^ salt) * 0x85EBCA6Bu;
        hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
        float kept = x[i] * (hash >= threshold ? gain : 0);
        out[i] = base ? base[i] + kept : kept;
    }
}

// ---- Attention ----

// Rotary positions: in each head, x[i] and x[i + width / 2] turn together by the angle of their row's
// position. A direction of -1 turns them back, which is the gradient.
void rotate(Rows out, Rows x, Rows cos, Rows sin, const int64_t *positions, int64_t rows,
            int64_t heads, int64_t width, double direction) {
    int64_t half = width / 2;
    float sign = direction;
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        const float *c = from(cos, positions[row], half).data, *s = from(sin, positions[row], half).data;
        for (int64_t h = 0; h < heads; h++) {
            float *in = from(x, row, h * width).data, *turned = from(out, row, h * width).data;
#pragma omp simd
            for (int64_t i = 0; i < half; i++) {
                turned[i] = in[i] * c[i] - sign * in[half + i] * s[i];
                turned[half + i] = in[half + i] * c[i] + sign * in[i] * s[i];
            }
        }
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

// Scaled dot-product attention (equation 1) on packed sentences. If d_out is given, this computes
// the gradients of q, k and v instead, and out is unused.
void attention(Shape is, Rows q, Rows k, Rows v, Rows out, Rows d_out, Rows d_q, Rows d_k, Rows d_v) {
#pragma omp parallel for schedule(dynamic, 4)
    for (int64_t b = 0; b < is.sentences; b++) {
        int64_t t0 = is.queries[b], t = is.queries[b + 1] - t0;
        int64_t s0 = is.keys[b], s = is.keys[b + 1] - s0, width = whole_vectors(t);
        if (!t) continue;
        float scratch[2][s * width];
        Rows p = {scratch[0], width}, d_p = {scratch[1], width};
        for (int64_t h = 0; h < is.heads; h++) {
            int64_t key = h * is.d_k, value = h * is.d_v;  // this head's first columns
            weights(p, from(q, t0, key), from(k, s0, key), t, s, is.d_k, is.causal);
            if (!d_out.data) {
                product(from(out, t0, value), p, 1, from(v, s0, value), t, s, is.d_v);
                continue;
            }
            product(from(d_v, s0, value), p, 0, from(d_out, t0, value), s, t, is.d_v);
            similarities(d_p, from(v, s0, value), from(d_out, t0, value), s, t, is.d_v,
                         1 / sqrtf(is.d_k));
            for (int64_t i = 0; i < t; i += LANES) {  // back through the softmax
                Vector mean = {0};
                for (int64_t j = 0; j < s; j++) mean += *vector(p, j, i) * *vector(d_p, j, i);
                for (int64_t j = 0; j < s; j++)
                    *vector(d_p, j, i) = *vector(p, j, i) * (*vector(d_p, j, i) - mean);
            }
            product(from(d_q, t0, key), d_p, 1, from(k, s0, key), t, s, is.d_k);
            product(from(d_k, s0, key), d_p, 0, from(q, t0, key), s, t, is.d_k);
        }
    }
}

// ---- Decoding ----

// Equation 1 for single queries. Each row of the table lists the keys, up to its first -1, of equally
// many queries. So hypotheses share the keys of their common past, and no cache is ever moved.
void paged_attention(Rows out, Rows q, Rows k, Rows v, const int64_t *table, int64_t queries,
                     int64_t sequences, int64_t longest, int64_t heads, int64_t d_k, int64_t d_v) {
#pragma omp parallel for
    for (int64_t i = 0; i < queries; i++) {
        const int64_t *rows = table + i / (queries / sequences) * longest;
        int64_t s = 0;
        while (s < longest && rows[s] >= 0) s++;
        float p[whole_vectors(s)], scale = 1 / sqrtf(d_k);
        for (int64_t h = 0; h < heads; h++) {
            for (int64_t j = 0; j < s; j++) {
                Vector sum = {0};
                for (int64_t d = h * d_k; d < (h + 1) * d_k; d += LANES)
                    sum += *vector(q, i, d) * *vector(k, rows[j], d);
                p[j] = scale * (((sum[0] + sum[4]) + (sum[1] + sum[5]))
                              + ((sum[2] + sum[6]) + (sum[3] + sum[7])));
            }
            for (int64_t j = s; j < whole_vectors(s); j++) p[j] = -INFINITY;
            softmax(p, whole_vectors(s), 0);
            for (int64_t d = h * d_v; d < (h + 1) * d_v; d += LANES) {
                Vector sum = {0};
                for (int64_t j = 0; j < s; j++) sum += p[j] * *vector(v, rows[j], d);
                *vector(out, i, d) = sum;
            }
        }
    }
}

#if defined(__AVX512F__) && !defined(__clang__)  // by itself GCC uses only half of each register
__attribute__((target("prefer-vector-width=512"), flatten))
#endif
void log_softmax(Rows logits, int64_t rows, int64_t size) {
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        float *z = from(logits, row, 0).data, top = largest(z, size), sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < size; i++) sum += exponential(z[i] - top);
        float log_sum = logf(sum);
        for (int64_t i = 0; i < size; i++) z[i] = z[i] - top - log_sum;
    }
}

// For each sentence, the `count` largest of scores[w] + log_p[w][token], and their places.
void best_continuations(float *totals, int64_t *places, const float *log_p, const float *scores,
                        int64_t sentences, int64_t width, int64_t size, int64_t count) {
#pragma omp parallel for
    for (int64_t b = 0; b < sentences; b++) {
        float *best = totals + b * count;
        int64_t *place = places + b * count, block = 8 * LANES;
        for (int64_t i = 0; i < count; i++) best[i] = -INFINITY, place[i] = 0;
        for (int64_t w = 0; w < width; w++) {
            const float *z = log_p + (b * width + w) * size, score = scores[b * width + w];
            for (int64_t first = 0; first < size; first += block) {
                int64_t end = first + block < size ? first + block : size;
                int32_t any = 0;  // most blocks hold nothing good enough
                for (int64_t t = first; t < end; t++) any |= score + z[t] > best[count - 1];
                for (int64_t t = first; any && t < end; t++) {
                    int64_t i = count - 1;
                    if (!(score + z[t] > best[i])) continue;
                    for (; i && score + z[t] > best[i - 1]; i--)
                        best[i] = best[i - 1], place[i] = place[i - 1];
                    best[i] = score + z[t], place[i] = w * size + t;
                }
            }
        }
    }
}
