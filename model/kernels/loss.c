// The label-smoothed cross-entropy and its gradient, in one pass over the logits.

#include "common.h"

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
            float right = z[gold[row]], sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < size; i++) sum += z[i];
            float log_sum = softmax(z, size, smoothing / size);
            losses[row] = log_sum - (1 - smoothing) * right - smoothing * sum / size;
            z[gold[row]] -= 1 - smoothing;
            store(logits, block, own_room);
        }
    }
}
