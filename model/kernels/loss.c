// The label-smoothed losses and their gradients, while a row of logits is in the cache.

#include "common.h"

// Overwrites the logits z with their softmax, minus the constant `less`. Returns their
// label-smoothed cross-entropy.
static inline float smoothed_loss(float *z, int64_t size, int64_t gold, double smoothing, float less) {
    float right = z[gold], sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < size; i++) sum += z[i];
    float log_sum = softmax(z, size, less);
    return log_sum - (1 - smoothing) * right - smoothing * sum / size;
}

// Each row of logits gives its loss, and is replaced by that loss's gradient. `room` has `size`
// floats for each thread.
void cross_entropy(Values logits, const int64_t *gold, float *losses, float *room, int64_t threads,
                   int64_t rows, int64_t size, double smoothing) {
#pragma omp parallel for
    for (int64_t thread = 0; thread < threads; thread++) {
        float *own_room = room + thread * size;
        for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; row++) {
            Block block = {row, 0, 1, size};
            float *z = load(logits, block, own_room).data;
            losses[row] = smoothed_loss(z, size, gold[row], smoothing, smoothing / size);
            z[gold[row]] -= 1 - smoothing;
            store(logits, block, own_room);
        }
    }
}

// The same for R-Drop, where each gold token has two rows, whose distributions are p and q. Its loss
// is both cross-entropies plus `weight` times KL(p || q) + KL(q || p). `room` has 3 * `size` floats
// for each thread.
void r_drop(Values logits, const int64_t *gold, float *losses, float *room, int64_t threads,
            int64_t tokens, int64_t size, double smoothing, double weight) {
    float uniform = smoothing / size, factor = weight;
#pragma omp parallel for
    for (int64_t thread = 0; thread < threads; thread++) {
        float *gap = room + thread * 3 * size, *own_room = gap + size;
        int64_t end = tokens * (thread + 1) / threads;
        for (int64_t token = tokens * thread / threads; token < end; token++) {
            Block block = {2 * token, 0, 2, size};
            Rows both = load(logits, block, own_room);
            float *p = both.data, *q = both.data + both.stride;
            // This is log p - log q but for a constant, which cancels wherever it is used.
            for (int64_t i = 0; i < size; i++) gap[i] = p[i] - q[i];
            float loss = smoothed_loss(p, size, gold[token], smoothing, 0);
            loss += smoothed_loss(q, size, gold[token], smoothing, 0);

            float mean_under_p = 0, mean_under_q = 0;
#pragma omp simd reduction(+ : mean_under_p, mean_under_q)
            for (int64_t i = 0; i < size; i++) {
                mean_under_p += p[i] * gap[i];
                mean_under_q += q[i] * gap[i];
            }
            losses[token] = loss + factor * (mean_under_p - mean_under_q);

#pragma omp simd
            for (int64_t i = 0; i < size; i++) {
                float excess = p[i] - q[i];
                p[i] += factor * (p[i] * (gap[i] - mean_under_p) + excess) - uniform;
                q[i] += factor * (q[i] * (mean_under_q - gap[i]) - excess) - uniform;
            }
            p[gold[token]] -= 1 - smoothing;
            q[gold[token]] -= 1 - smoothing;
            store(logits, block, own_room);
        }
    }
}
