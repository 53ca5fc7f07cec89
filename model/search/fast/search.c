// One step of beam search, as `search/beam.py` makes it. This file includes all the others.

#include "vectors.h"
#include "products.h"
#include "layers.h"
#include "transformer.h"

// The rules on which tokens may come next.
typedef struct {
    int64_t eos_id;
    const int64_t *reserved;  // ids that never may
    int64_t reserved_count;
    const int64_t *blank;  // ids that show nothing, the end token among them
    int64_t blank_count;
} Rules;

// The best continuations of a sentence's hypotheses so far, best first.
typedef struct { Node *best; int64_t count; } Ranking;

// log_p = (logit - top) - log_sum. The two are kept apart, so that large logits lose no precision.
typedef struct { float top, log_sum; } Normalizer;

// The logits fill whole panels, and those beyond the vocabulary are minus infinity.
static Normalizer normalizer_of(const float *logits, int64_t size) {
    const Vector *vectors = (const Vector *)logits;
    Vector tops[TILE_VECTORS], sums = {0};
    memcpy(tops, vectors, sizeof tops);
    for (int64_t i = 0; i < size / LANES; i += TILE_VECTORS)
        for (int v = 0; v < TILE_VECTORS; v++) tops[v] = larger(vectors[i + v], tops[v]);
    float top = -INFINITY, sum = 0;
    for (int v = 0; v < TILE_VECTORS; v++) EACH_LANE top = tops[v][lane] > top ? tops[v][lane] : top;
    for (int64_t i = 0; i < size / LANES; i++) sums += exponential(vectors[i] - top);
    EACH_LANE sum += sums[lane];
    return (Normalizer){top, logf(sum)};
}

static void forbid(float *logits, const int64_t *tokens, int64_t count) {
    for (int64_t i = 0; i < count; i++) logits[tokens[i]] = -INFINITY;
}

// Sets the logit of each token that may not follow a hypothesis to minus infinity.
static void apply_rules(float *logits, int64_t size, const Rules *rules, const Sentence *sentence,
                        int64_t last_token) {
    forbid(logits, rules->reserved, rules->reserved_count);
    // An empty translation is cheap and would often win. A lone space may open one, but no more.
    if (sentence->position == 0) logits[rules->eos_id] = -INFINITY;
    for (int64_t i = 0; sentence->position == 1 && i < rules->blank_count; i++)
        if (rules->blank[i] == last_token) forbid(logits, rules->blank, rules->blank_count);
    for (int64_t token = 0; sentence->must_end && token < size; token++)
        if (token != rules->eos_id) logits[token] = -INFINITY;
}

// Puts a candidate in its place, behind any that are as good, if it is among the best.
static void rank(Ranking ranking, Node candidate) {
    int64_t place = ranking.count - 1;
    if (!(candidate.score > ranking.best[place].score)) return;
    for (; place && candidate.score > ranking.best[place - 1].score; place--)
        ranking.best[place] = ranking.best[place - 1];
    ranking.best[place] = candidate;
}

#define BLOCK 64  // logits, of which most blocks hold nothing good enough

// Ranks the continuations of the hypothesis at this place, which has this score.
static void rank_continuations(Ranking ranking, const float *logits, int64_t size,
                               Normalizer by, int32_t place, float score) {
    for (int64_t first = 0; first < size; first += BLOCK) {
        int64_t end = least(first + BLOCK, size);
        float top = -INFINITY;
#pragma omp simd reduction(max : top)
        for (int64_t token = first; token < end; token++) top = logits[token] > top ? logits[token] : top;
        if (score + (top - by.top - by.log_sum) <= ranking.best[ranking.count - 1].score) continue;
        for (int32_t token = first; token < end; token++)
            rank(ranking, (Node){token, place, score + (logits[token] - by.top - by.log_sum)});
    }
}

// Grows a sentence's hypotheses by one token, given their logits.
static void advance(Sentence *sentence, Rows logits, int64_t size, const Rules *rules) {
    // At most W of the best end, so 2 W leave enough that go on.
    int64_t width = sentence->width;
    Node best[2 * width], *nodes = open_nodes(sentence);
    Ranking ranking = {best, 2 * width};
    for (int64_t i = 0; i < ranking.count; i++) best[i].score = -INFINITY;
    for (int64_t w = 0; w < width; w++) nodes[w].ended = -INFINITY;
    for (int64_t w = 0; w < sentence->open; w++) {
        if (nodes[w].score <= best[ranking.count - 1].score) continue;  // No token can raise it.
        Normalizer normalizer = normalizer_of(row_of(logits, w), size);
        apply_rules(row_of(logits, w), size, rules, sentence, nodes[w].token);
        rank_continuations(ranking, row_of(logits, w), size, normalizer, w, nodes[w].score);
    }

    // Set aside the hypotheses that end among the W best, and go on with the W best of the others.
    sentence->position++;
    sentence->open = sentence->endings = 0;
    for (int64_t i = 0; i < ranking.count && best[i].score > -INFINITY; i++) {
        if (best[i].token != rules->eos_id) {
            if (sentence->open < width) open_nodes(sentence)[sentence->open++] = best[i];
        } else if (i < width) {
            nodes[best[i].parent].ended = best[i].score;
            sentence->endings++;
        }
    }
    sentence->leader = sentence->open ? open_nodes(sentence)[0].score : -INFINITY;
}

// Makes one step of beam search for each sentence.
void beam_step(const Transformer *network, const Workspace *work, Sentence *const *sentences,
               int64_t count, const Rules *rules) {
    decode(network, work, sentences, count);
    int64_t starts[count];
    for (int64_t s = 0, row = 0; s < count; row += sentences[s++]->open) starts[s] = row;
#pragma omp parallel for num_threads(least(work->threads, count))
    for (int64_t s = 0; s < count; s++)
        advance(sentences[s], rows_from(work->logits, starts[s]), network->output.outputs, rules);
}
