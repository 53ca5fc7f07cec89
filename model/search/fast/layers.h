// What lies between the products: norms, activations, rotary positions and attention.

// ---- Norms ----

typedef struct {
    const float *weight;  // null where the network has no norm
    const float *bias;    // null for RMSNorm, which has no mean either
    float epsilon;
} Norm;

// out = Norm(x) for one row. The two may be the same.
static void normalize(float *out, const float *x, int64_t size, const Norm *norm) {
    Vector sums = {0}, squares = {0};
    for (int64_t i = 0; norm->bias && i < size; i += LANES) sums += vector_at(x, i, size, 0);
    float mean = sum_of_lanes(sums) / size;
    for (int64_t i = 0; i < size; i += LANES) {
        Vector centred = vector_at(x, i, size, mean) - mean;
        squares += centred * centred;
    }
    float gain = 1 / sqrtf(sum_of_lanes(squares) / size + norm->epsilon);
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
    for (Vector *unit = (Vector *)row; unit < (Vector *)(row + size); unit++) {
        Vector x = *unit;
        if (activation == GELU) *unit = x * normal_distribution(x);
        if (activation == GELU_TANH)  // (1 + tanh(y)) / 2 is sigmoid(2 y).
            *unit = x * sigmoid(x * (1.59576912f + 0.07135482f * x * x));
        if (activation == SWISH || activation == SWIGLU) *unit = x * sigmoid(x);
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
    EACH_DISTANCE if (distance >= side_by_side) x += swapped(x, distance);
    return x;
}

#define AT_ONCE 4  // keys, or vectors of values, whose sums are built side by side
#define EACH_AT_ONCE _Pragma("GCC unroll 4") for (int i = 0; i < AT_ONCE; i++)

// The entries that a query attends to. Each holds a key, and after it a value.
typedef struct { const float *const *at; int64_t count; } Entries;

// weights = softmax(q K^T / sqrt(d_k)), for one group of heads.
INLINE void weigh_keys(Vector *weights, const Vector *query, Entries entries, const Heads *heads,
                       int64_t group) {
    int64_t vectors = heads->key_size / LANES / heads->groups;
    Vector top = all_lanes(-INFINITY), total = {0};
    for (int64_t first = 0; first < entries.count; first += AT_ONCE) {
        const Vector *keys[AT_ONCE];  // The last key stands in for those beyond it.
        Vector sums[AT_ONCE] = {0};
        EACH_AT_ONCE keys[i] = (const Vector *)entries.at[least(first + i, entries.count - 1)];
        for (int64_t d = group * vectors; d < (group + 1) * vectors; d++)
            EACH_AT_ONCE sums[i] += query[d] * keys[i][d];
        EACH_AT_ONCE {
            weights[first + i] = heads->scale * sum_within_heads(sums[i], heads->side_by_side);
            top = larger(top, weights[first + i]);
        }
    }
    for (int64_t j = 0; j < entries.count; j++) {
        weights[j] = exponential(weights[j] - top);
        total += weights[j];
    }
    Vector share = 1 / total;
    for (int64_t j = 0; j < entries.count; j++) weights[j] *= share;
}

// out = weights V, for one group of heads.
INLINE void mix_values(Vector *out, const Vector *weights, Entries entries, const Heads *heads,
                       int64_t group) {
    int64_t vectors = heads->value_size / LANES / heads->groups;
    int64_t last = (group + 1) * vectors - 1;  // It stands in for those beyond it.
    for (int64_t first = group * vectors; first <= last; first += AT_ONCE) {
        Vector sums[AT_ONCE] = {0};
        for (int64_t j = 0; j < entries.count; j++) {
            const Vector *value = (const Vector *)(entries.at[j] + heads->key_size);
            EACH_AT_ONCE sums[i] += weights[j] * value[least(first + i, last)];
        }
        EACH_AT_ONCE out[least(first + i, last)] = sums[i];
    }
}

// Equation 1 for one query.
static void attend(float *out, const float *query, Entries entries, const Heads *heads) {
    Vector weights[entries.count + AT_ONCE];
    for (int64_t group = 0; group < heads->groups; group++) {
        weigh_keys(weights, (const Vector *)query, entries, heads, group);
        mix_values((Vector *)out, weights, entries, heads, group);
    }
}
