// The steps of a search between its matrix products: attention, the softmax and the choice.

#include "common.h"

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
