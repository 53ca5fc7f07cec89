// What lies between the products: norms, activations, rotary positions and attention.

// ---- Norms ----

typedef struct {
    const float *weight;  // null where the network has no norm
    const float *bias;    // null for RMSNorm, which has no mean either
    float epsilon;
} Norm;

// out = Norm(x) for one row. The two may be the same.
static void normalize(float *out, const float *x, int64_t size, const Norm *norm) {
    float mean = 0, squares = 0;
    if (norm->bias) {
#pragma omp simd reduction(+ : mean)
        for (int64_t i = 0; i < size; i++) mean += x[i];
        mean /= size;
    }
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < size; i++) squares += (x[i] - mean) * (x[i] - mean);
    float gain = 1 / sqrtf(squares / size + norm->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < size; i++) out[i] = (x[i] - mean) * gain * norm->weight[i];
    if (norm->bias) {
#pragma omp simd
        for (int64_t i = 0; i < size; i++) out[i] += norm->bias[i];
    }
}

// ---- Activations ----

typedef enum { RELU, GELU, GELU_TANH, SWISH, SWIGLU } Activation;

INLINE Vector magnitude(Vector x) { return larger(-x, x); }

INLINE Vector sigmoid(Vector x) {
    Vector small = exponential(-magnitude(x));
    return where(x > 0, all_lanes(1), small) / (1 + small);
}

// The normal distribution function, within 1e-7 (Abramowitz and Stegun, formula 7.1.26).
INLINE Vector normal_distribution(Vector x) {
    Vector z = magnitude(x) * 0.707106781f;
    Vector t = 1 / (1 + 0.3275911f * z);
    Vector series = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f
                      + t * (-1.453152027f + t * 1.061405429f))));
    Vector tail = 0.5f * series * exponential(-z * z);
    return where(x > 0, 1 - tail, tail);
}

// Applies any activation but ReLU, which the product applies itself, to one row of whole vectors.
static void activate(float *row, int64_t size, Activation activation) {
    for (Vector *x = (Vector *)row; x < (Vector *)(row + size); x++) {
        if (activation == GELU) *x *= normal_distribution(*x);
        else if (activation == GELU_TANH) *x *= sigmoid(1.595769122f * *x * (1 + 0.044715f * *x * *x));
        else *x *= sigmoid(*x);
    }
}

// ---- Attention ----
//
// The projections are packed so that one vector holds a part of each of several heads: lane i
// belongs to head i % side_by_side of its group. So all those heads are computed at once, and no
// sum has to cross the lanes of a vector more than a few times.

#define MOST_KEYS 1024

const int64_t most_keys = MOST_KEYS;

typedef struct {
    int64_t side_by_side;  // heads in a vector, a power of two
    int64_t groups;        // of so many heads
    int64_t key_size, value_size;  // of all heads together, in whole vectors for each group
    float scale;                   // 1 / sqrt(d_k)
    const float *cos, *sin;        // (positions, key_size); null without rotary positions
    const int64_t *partners;       // the dimension that each one turns together with
} Heads;

// Turns a query or a key by the angles of its position.
static void rotate(float *x, int64_t position, const Heads *heads) {
    int64_t size = heads->key_size;
    const float *cos = heads->cos + position * size, *sin = heads->sin + position * size;
    float before[size];
    memcpy(before, x, sizeof before);
    for (int64_t i = 0; i < size; i++)
        x[i] = before[i] * cos[i] + before[heads->partners[i]] * sin[i];
}

// Gives each lane the sum of all lanes of its head.
INLINE Vector sum_within_heads(Vector x, int64_t side_by_side) {
#pragma GCC unroll 4
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        if (distance < side_by_side) break;
        Vector swapped;
        EACH_LANE swapped[lane] = x[lane ^ distance];
        x += swapped;
    }
    return x;
}

#define AT_ONCE 4  // keys, or vectors of values, whose sums are built side by side

// Equation 1 for one query. Each of the `count` entries holds a key, and after it a value.
static void attend(float *out, const float *query, const float *const *entries, int64_t count,
                   const Heads *heads) {
    int64_t key_vectors = heads->key_size / LANES / heads->groups;
    int64_t value_vectors = heads->value_size / LANES / heads->groups;
    Vector weights[count + AT_ONCE];
    for (int64_t group = 0; group < heads->groups; group++) {
        Vector top = all_lanes(-INFINITY);
        for (int64_t first = 0; first < count; first += AT_ONCE) {
            const Vector *keys[AT_ONCE];
            Vector sums[AT_ONCE] = {0};
            for (int j = 0; j < AT_ONCE; j++)  // The last key stands in for those beyond it.
                keys[j] = (const Vector *)entries[least(first + j, count - 1)];
            for (int64_t d = group * key_vectors; d < (group + 1) * key_vectors; d++)
                for (int j = 0; j < AT_ONCE; j++) sums[j] += ((const Vector *)query)[d] * keys[j][d];
#pragma GCC unroll 4
            for (int j = 0; j < AT_ONCE; j++) {
                weights[first + j] = heads->scale * sum_within_heads(sums[j], heads->side_by_side);
                top = larger(top, weights[first + j]);
            }
        }

        Vector total = {0};
        for (int64_t j = 0; j < count; j++) {
            weights[j] = exponential(weights[j] - top);
            total += weights[j];
        }

        Vector share = 1 / total;
        int64_t last = (group + 1) * value_vectors - 1;
        for (int64_t first = group * value_vectors; first <= last; first += AT_ONCE) {
            Vector sums[AT_ONCE] = {0};
            for (int64_t j = 0; j < count; j++) {
                const Vector *value = (const Vector *)(entries[j] + heads->key_size);
                for (int d = 0; d < AT_ONCE; d++) sums[d] += weights[j] * value[least(first + d, last)];
            }
            for (int d = 0; d < AT_ONCE; d++) ((Vector *)out)[least(first + d, last)] = sums[d] * share;
        }
    }
}
