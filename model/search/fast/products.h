// Matrix products with weights that were packed once, in fp32 or in int8.
//
// The weights lie in panels of PANEL outputs, in the order in which they are read. A tile of a few
// rows and one panel is summed in registers. Each output is summed in the same order whichever
// tile it falls in, so a row's result does not depend on the rows beside it.

#if LANES == 16 || defined(__aarch64__)
#define TILE_VECTORS 4  // These have 32 registers, and the others 16.
#else
#define TILE_VECTORS 2
#endif
#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * LANES)
#define BLOCK_BYTES (256 * 1024)  // of input rows, which stay in the cache while all panels pass
#define WORTH_THREADS (1 << 20)   // multiplications

const int64_t panel_width = PANEL;

typedef struct {
    const char *panels;  // (outputs / PANEL, inputs, PANEL) in fp32, or by fours of inputs in int8
    const float *bias;
    const float *scales;  // what a unit of each output's int8 weights is worth; null in fp32
    const float *sums;    // of each output's int8 weights, in units
    int64_t inputs, outputs;  // The outputs fill whole panels.
} Linear;

// One row of inputs in 8 bits: x[i] is about offset + step * bytes[i].
typedef struct { float offset, step; uint8_t bytes[]; } Quantized;

typedef enum { STORE, STORE_RELU, ADD } Ending;  // what is done with the finished sums

// ---- The one operation that differs among processors ----
//
// dot4 adds to each lane the products of its four inputs and its four weights. The weights are
// scaled so that no pair of products overflows 16 bits, and so all forms give the same sums.

#if LANES == 16 && defined(__AVX512BW__)
#include <immintrin.h>
INLINE Integers dot4(Integers sums, Integers x, Integers w) {
#if defined(__AVX512VNNI__)
    return (Integers)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)x, (__m512i)w);
#else
    __m512i pairs = _mm512_maddubs_epi16((__m512i)x, (__m512i)w);
    return sums + (Integers)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#endif
}
#elif LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
INLINE Integers dot4(Integers sums, Integers x, Integers w) {
#if defined(__AVXVNNI__)
    return (Integers)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)x, (__m256i)w);
#else
    __m256i pairs = _mm256_maddubs_epi16((__m256i)x, (__m256i)w);
    return sums + (Integers)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
}
#elif LANES == 4 && defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#define LOWEST_BYTE (-128)  // ARM multiplies signed bytes by signed bytes.
INLINE Integers dot4(Integers sums, Integers x, Integers w) {
    return (Integers)vdotq_s32((int32x4_t)sums, (int8x16_t)x, (int8x16_t)w);
}
#else
INLINE Integers dot4(Integers sums, Integers x, Integers w) {
    for (int bit = 0; bit < 32; bit += 8) sums += (x >> bit & 0xFF) * (w << (24 - bit) >> 24);
    return sums;
}
#endif

#ifndef LOWEST_BYTE
#define LOWEST_BYTE 0
#endif

// ---- Products ----

INLINE int64_t fours(int64_t inputs) { return (inputs + 3) / 4; }

INLINE Quantized *quantized_row(Rows rows, int64_t row) { return (Quantized *)row_of(rows, row); }

// Spreads the range of one row over the 256 values of a byte.
static void quantize(Quantized *restrict out, const float *restrict x, int64_t size) {
    Vector highest = all_lanes(x[0]), negated_lowest = -highest;
    for (int64_t i = 0; i < size; i += LANES) {
        Vector values = vector_at(x, i, size, x[0]);
        highest = larger(highest, values);
        negated_lowest = larger(negated_lowest, -values);
    }
    float low = -largest_lane(negated_lowest);
    float step = (largest_lane(highest) - low) / 255;
    float gain = step > 1e-30f ? 1 / step : 0;
    for (int64_t i = 0; i < size; i++)
        out->bytes[i] = (int32_t)((x[i] - low) * gain + 0.5f) + LOWEST_BYTE;
    out->step = step;
    out->offset = low - LOWEST_BYTE * step;
}

typedef struct {
    Rows out, x;          // from the tile's first row on; x holds `Quantized` rows in int8
    const Linear *layer;
    int64_t column;       // the panel's first output
    const char *weights;  // the panel
    const char *ahead;    // a share of the next panel, which is fetched meanwhile,
    int64_t pace;         // by so many bytes for each line of this one
    Ending ending;
} Tile;

// The loops over a tile are unrolled early, or GCC keeps some of its sums in memory.
#define EACH_ROW _Pragma("GCC unroll 6") for (int row = 0; row < rows; row++)
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < TILE_VECTORS; v++)

// Adds the bias to a finished vector of sums, and writes it to its place.
INLINE void finish(const Tile *tile, int row, int vector, Vector sums) {
    Vector *out = (Vector *)(row_of(tile->out, row) + tile->column) + vector;
    sums += ((const Vector *)(tile->layer->bias + tile->column))[vector];
    if (tile->ending == STORE_RELU) sums = larger(all_lanes(0), sums);
    if (tile->ending == ADD) sums += *out;
    *out = sums;
}

INLINE void fp32_tile(const Tile *tile, int rows) {
    Vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    const Vector *weights = (const Vector *)tile->weights;
    for (int64_t i = 0; i < tile->layer->inputs; i++, weights += TILE_VECTORS) {
        __builtin_prefetch(tile->ahead + i * tile->pace, 0, 2);
        EACH_ROW
            EACH_VECTOR
                sums[row][v] += row_of(tile->x, row)[i] * weights[v];
    }
    EACH_ROW
        EACH_VECTOR finish(tile, row, v, sums[row][v]);
}

INLINE void int8_tile(const Tile *tile, int rows) {
    Integers sums[TILE_ROWS][TILE_VECTORS] = {0};
    const Integers *weights = (const Integers *)tile->weights;
    for (int64_t i = 0; i < fours(tile->layer->inputs); i++, weights += TILE_VECTORS) {
        __builtin_prefetch(tile->ahead + i * tile->pace, 0, 2);
        EACH_ROW {
            int32_t four;
            memcpy(&four, quantized_row(tile->x, row)->bytes + 4 * i, 4);
            EACH_VECTOR
                sums[row][v] = dot4(sums[row][v], four + (Integers){0}, weights[v]);
        }
    }
    const Vector *scales = (const Vector *)(tile->layer->scales + tile->column);
    const Vector *weight_sums = (const Vector *)(tile->layer->sums + tile->column);
    EACH_ROW {
        const Quantized *x = quantized_row(tile->x, row);
        EACH_VECTOR {
            Vector units = x->step * __builtin_convertvector(sums[row][v], Vector);
            finish(tile, row, v, scales[v] * (units + x->offset * weight_sums[v]));
        }
    }
}

INLINE void any_tile(const Tile *tile, int rows) {
    if (tile->layer->scales) int8_tile(tile, rows);
    else fp32_tile(tile, rows);
}

// The compiler keeps the sums in registers only if it knows their number.
static void compute_tile(Tile tile, int rows) {
    switch (rows) {
        case 1: any_tile(&tile, 1); break;
        case 2: any_tile(&tile, 2); break;
        case 3: any_tile(&tile, 3); break;
        case 4: any_tile(&tile, 4); break;
        case 5: any_tile(&tile, 5); break;
        case 6: any_tile(&tile, 6); break;
    }
}

// Computes one panel's outputs for some rows.
static void compute_panel(Rows out, Rows x, int64_t rows, const Linear *layer, int64_t panel,
                          Ending ending) {
    int64_t lines = layer->scales ? fours(layer->inputs) : layer->inputs;
    int64_t line_bytes = TILE_VECTORS * sizeof(Vector);
    int64_t tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
    Tile tile = {out, x, layer, panel * PANEL, .ending = ending};
    tile.weights = layer->panels + panel * lines * line_bytes;
    tile.ahead = tile.weights + lines * line_bytes;
    tile.pace = (line_bytes + tiles - 1) / tiles;
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        tile.out = rows_from(out, row);
        tile.x = rows_from(x, row);
        compute_tile(tile, least(TILE_ROWS, rows - row));
        tile.ahead += lines * tile.pace;
    }
}

// out = x W^T + b, as the ending says. `spare` has room for a copy of x.
static void product(Rows out, Rows x, int64_t rows, const Linear *layer, Ending ending,
                    float *spare, int threads) {
    int64_t row_bytes = layer->inputs * sizeof(float);
    if (layer->scales) {
        row_bytes = sizeof(Quantized) + 4 * fours(layer->inputs);
        Rows bytes = {spare, row_bytes / sizeof(float)};
        for (int64_t row = 0; row < rows; row++)
            quantize(quantized_row(bytes, row), row_of(x, row), layer->inputs);
        x = bytes;
    }
    int64_t block = (BLOCK_BYTES / row_bytes / TILE_ROWS + 1) * TILE_ROWS;
    if (rows * layer->inputs * layer->outputs < WORTH_THREADS) threads = 1;
    for (int64_t first = 0; first < rows; first += block) {
        int64_t count = least(block, rows - first);
#pragma omp parallel for num_threads(threads)
        for (int64_t panel = 0; panel < layer->outputs / PANEL; panel++)
            compute_panel(rows_from(out, first), rows_from(x, first), count, layer, panel, ending);
    }
}
