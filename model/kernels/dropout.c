// Dropout, fused with the residual sum.

#include "common.h"

#define STRETCH 1024  // values at a time

// out = base + Dropout(x), each as one row of n values. The data of `base` may be null. The mask is
// a hash of the seed and the place, so the backward pass makes it again instead of keeping it.
void dropout(Values out, Values base, Values x, int64_t n, int64_t seed, double p) {
    uint32_t threshold = p * 4294967296.0, offset = seed, salt = seed >> 32;
    float gain = 1 / (1 - p);
#pragma omp parallel for
    for (int64_t first = 0; first < n; first += STRETCH) {
        Block block = {0, first, 1, n - first < STRETCH ? n - first : STRETCH};
        float room[3][STRETCH];
        const float *input = load(x, block, room[0]).data;
        const float *residual = base.data ? load(base, block, room[1]).data : NULL;
        float *output = place_of(out, block, room[2]).data;
#pragma omp simd
        for (int64_t i = 0; i < block.columns; i++) {
            uint32_t hash = ((uint32_t)(first + i) + offset) * 0x9E3779B1u;
            hash = (hash ^ hash >> 16 ^ salt) * 0x85EBCA6Bu;
            hash = (hash ^ hash >> 13) * 0xC2B2AE35u;
            float kept = input[i] * (hash >= threshold ? gain : 0);
            output[i] = residual ? residual[i] + kept : kept;
        }
        store(out, block, room[2]);
    }
}
