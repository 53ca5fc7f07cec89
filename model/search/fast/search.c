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

// ---- From logits to log-probabilities ----

#define BLOCK (8 * LANES)  // logits, of which most blocks hold nothing good enough

// One hypothesis's logits. They fill whole vectors, and any beyond the vocabulary are -infinity.
typedef struct {
    float *values;
    int64_t size;
    float *block_tops;   // the largest of each block
    float top, log_sum;  // These are kept apart, so that large logits lose no precision.
} Logits;

static void find_top_and_log_sum(Logits *logits) {
    float top = -INFINITY;
    for (int64_t first = 0; first < logits->size; first += BLOCK) {
        Vector tops = all_lanes(-INFINITY);
        for (int64_t i = first; i < least(first + BLOCK, logits->size); i += LANES)
            tops = larger(*(Vector *)(logits->values + i), tops);
        float block_top = logits->block_tops[first / BLOCK] = largest_lane(tops);
        top = block_top > top ? block_top : top;
    }
    Vector sums = {0};
#pragma GCC unroll 2
    for (int64_t i = 0; i < logits->size; i += LANES)
        sums += exponential(*(Vector *)(logits->values + i) - top);
    logits->top = top;
    logits->log_sum = logf(sum_of_lanes(sums));
}

INLINE float log_p(const Logits *logits, float logit) {
    return logit - logits->top - logits->log_sum;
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

// ---- Choosing the next hypotheses ----

// The best continuations of a sentence's hypotheses so far, best first. None of them ends.
typedef struct { Node *best; int64_t count; } Ranking;

INLINE float score_to_beat(Ranking ranking) { return ranking.best[ranking.count - 1].score; }

// Puts a candidate that beats the last in its place, behind any that are as good.
static void rank(Ranking ranking, Node candidate) {
    int64_t place = ranking.count - 1;
    for (; place && candidate.score > ranking.best[place - 1].score; place--)
        ranking.best[place] = ranking.best[place - 1];
    ranking.best[place] = candidate;
}

// Ranks the continuations of the hypothesis at this place, which has this score.
static void rank_continuations(Ranking ranking, Logits logits, int32_t place, float score) {
    float to_beat = score_to_beat(ranking);
    for (int64_t first = 0; first < logits.size; first += BLOCK) {
        if (score + log_p(&logits, logits.block_tops[first / BLOCK]) <= to_beat) continue;
        for (int32_t token = first; token < least(first + BLOCK, logits.size); token++) {
            float total = score + log_p(&logits, logits.values[token]);
            if (!(total > to_beat)) continue;
            rank(ranking, (Node){token, place, total});
            to_beat = score_to_beat(ranking);
        }
    }
}

// Counts the candidates that are better than a hypothesis with its end token.
static int64_t rank_of_ending(Ranking going_on, const float *endings, int64_t place) {
    int64_t ahead = 0;
    for (int64_t w = 0; w < going_on.count; w++) {
        ahead += going_on.best[w].score > endings[place];
        ahead += endings[w] > endings[place] || (endings[w] == endings[place] && w < place);
    }
    return ahead;
}

// Grows a sentence's hypotheses by one token, given their logits.
static void advance(Sentence *sentence, Rows all_logits, int64_t size, const Rules *rules) {
    int64_t width = sentence->width;
    Node *nodes = open_nodes(sentence);
    Ranking going_on = {nodes + width, width};  // These are the nodes of the next position.
    float endings[width], block_tops[size / BLOCK + 1];
    for (int64_t w = 0; w < width; w++) going_on.best[w].score = endings[w] = -INFINITY;

    for (int64_t w = 0; w < sentence->open; w++) {
        if (nodes[w].score <= score_to_beat(going_on)) continue;  // No token can raise it.
        Logits logits = {row_of(all_logits, w), size, block_tops};
        find_top_and_log_sum(&logits);
        apply_rules(logits.values, size, rules, sentence, nodes[w].token);
        endings[w] = nodes[w].score + log_p(&logits, logits.values[rules->eos_id]);
        logits.values[rules->eos_id] = -INFINITY;
        rank_continuations(going_on, logits, w, nodes[w].score);
    }

    // Set aside the hypotheses that end among the W best, and go on with the W best of the others.
    sentence->open = sentence->endings = 0;
    for (int64_t w = 0; w < width; w++) {
        int ends = endings[w] > -INFINITY && rank_of_ending(going_on, endings, w) < width;
        nodes[w].ended = ends ? endings[w] : -INFINITY;
        sentence->endings += ends;
        sentence->open += going_on.best[w].score > -INFINITY;
    }
    sentence->leader = going_on.best[0].score;
    sentence->position++;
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
