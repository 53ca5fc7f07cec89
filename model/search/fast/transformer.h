// The Transformer of `network/`, for a search: the encoder, and one step of the decoder.
//
// Each sentence owns its keys and values and has a position of its own, so that it can join or
// leave a batch at any step. Python allocates all memory, and `structs.py` mirrors the structs.

typedef struct {
    Norm norm;
    Linear first;  // to queries, keys and values side by side, or to the hidden units
    Linear up;     // what SwiGLU's hidden units multiply; elsewhere it has no outputs
    Linear out;
} Sublayer;

typedef struct {
    Sublayer self_attention, cross_attention, feed_forward;
    Linear memory;  // from the encoder's output to the keys and values of cross-attention
} Layer;

typedef struct { const Layer *layers; int64_t depth; Norm norm; } Stack;

typedef struct {
    const float *tokens;     // (V, D)
    const float *positions;  // (max_length, D), or null
    const float *start;      // in place of the decoder's first token, or null
    float scale;
    Norm norm;
} Embedding;

typedef struct {
    int64_t d_model, vocab_size, is_pre_norm, activation;
    Heads heads;
    Embedding embedding;
    Stack encoder, decoder;
    Linear transform;  // BERT's, before the output layer; it has no outputs if there is none
    Norm transform_norm;
    Linear output;
} Transformer;

// The last token of a hypothesis. The others are found by following the parents.
typedef struct {
    int32_t token;
    int32_t parent;  // its place among the nodes of the position before
    float score;     // the log-probability of the hypothesis
    float ended;     // that with the end token after it, if beam search has set it aside so
} Node;

// An entry is one token's key and value in one layer.
typedef struct {
    const int64_t *source;
    int64_t source_length;
    float *memory;     // (layers, source_length) entries
    float *cache;      // (positions, width, layers) entries
    Node *nodes;       // (positions, width)
    int64_t width;     // the most hypotheses
    int64_t open;      // the hypotheses that go on
    int64_t position;  // of their last tokens
    int64_t must_end;  // whether beam search allows only the end token next
    int64_t endings;   // how many hypotheses its last step has set aside
    float leader;      // the best score of those that go on
} Sentence;

// The activations of one thread's batch, with a row for each token.
typedef struct {
    Rows x;       // the residual stream
    Rows normed;
    Rows hidden;  // a sublayer's first product
    Rows second;  // the heads' outputs, or SwiGLU's other product
    Rows logits;
    float *spare;  // for a product's inputs in int8
    int64_t threads;
} Workspace;

typedef struct {
    const Transformer *network;
    const Workspace *work;
    Sentence *const *sentences;
    int64_t count;
    const int64_t *starts;  // the first row of each sentence
    int64_t rows;
} Batch;

INLINE int64_t entry_size(const Transformer *network) {
    return network->heads.key_size + network->heads.value_size;
}

static void apply(Batch batch, Rows out, Rows x, const Linear *layer, Ending ending) {
    product(out, x, batch.rows, layer, ending, batch.work->spare, batch.work->threads);
}

static void normalize_rows(Batch batch, Rows out, Rows x, const Norm *norm) {
    for (int64_t row = 0; norm->weight && row < batch.rows; row++)
        normalize(row_of(out, row), row_of(x, row), batch.network->d_model, norm);
}

// Computes the workspace's hidden units from x, with the network's activation.
static void apply_activated(Batch batch, Rows x, const Linear *layer) {
    Activation activation = batch.network->activation;
    Rows hidden = batch.work->hidden;
    apply(batch, hidden, x, layer, activation == RELU ? STORE_RELU : STORE);
    for (int64_t row = 0; activation != RELU && row < batch.rows; row++)
        activate(row_of(hidden, row), layer->outputs, activation);
}

// ---- Sublayers ----

// Returns what a sublayer reads: the residual stream, normalised first with pre-norm.
static Rows sublayer_input(Batch batch, const Sublayer *sublayer) {
    if (!batch.network->is_pre_norm) return batch.work->x;
    normalize_rows(batch, batch.work->normed, batch.work->x, &sublayer->norm);
    return batch.work->normed;
}

// Adds a sublayer's output to the residual stream, and normalises that with post-norm.
static void add_output(Batch batch, const Sublayer *sublayer, Rows inner) {
    Rows x = batch.work->x;
    apply(batch, x, inner, &sublayer->out, ADD);
    if (!batch.network->is_pre_norm) normalize_rows(batch, x, x, &sublayer->norm);
}

static void feed_forward(Batch batch, const Sublayer *sublayer) {
    Rows x = sublayer_input(batch, sublayer), hidden = batch.work->hidden;
    apply_activated(batch, x, &sublayer->first);
    if (sublayer->up.outputs) {  // SwiGLU
        Rows up = batch.work->second;
        apply(batch, up, x, &sublayer->up, STORE);
        for (int64_t row = 0; row < batch.rows; row++)
            for (int64_t i = 0; i < sublayer->up.outputs; i++)
                row_of(hidden, row)[i] *= row_of(up, row)[i];
    }
    add_output(batch, sublayer, hidden);
}

// One sentence's attention in one layer. The rows of `hidden` begin with its queries.
typedef void Attention(const Transformer *, const Sentence *, int64_t layer, Rows out, Rows hidden);

static void attention(Batch batch, const Sublayer *sublayer, int64_t layer, Attention *kind) {
    const Workspace *work = batch.work;
    apply(batch, work->hidden, sublayer_input(batch, sublayer), &sublayer->first, STORE);
#pragma omp parallel for num_threads(least(work->threads, batch.count))
    for (int64_t s = 0; s < batch.count; s++) {
        Rows out = rows_from(work->second, batch.starts[s]);
        Rows hidden = rows_from(work->hidden, batch.starts[s]);
        kind(batch.network, batch.sentences[s], layer, out, hidden);
    }
    add_output(batch, sublayer, work->second);
}

static void rotate_query_and_key(float *projected, int64_t position, const Heads *heads) {
    if (!heads->cos) return;
    rotate(projected, position, heads);
    rotate(projected + heads->key_size, position, heads);
}

static void attend_within_source(const Transformer *network, const Sentence *sentence,
                                 int64_t layer, Rows out, Rows hidden) {
    const float *entries[MOST_KEYS];
    int64_t length = sentence->source_length;
    for (int64_t i = 0; i < length; i++) {
        rotate_query_and_key(row_of(hidden, i), i, &network->heads);
        entries[i] = row_of(hidden, i) + network->heads.key_size;
    }
    for (int64_t i = 0; i < length; i++)
        attend(row_of(out, i), row_of(hidden, i), (Entries){entries, length}, &network->heads);
}

INLINE float *memory_entry(const Transformer *network, const Sentence *sentence, int64_t layer,
                           int64_t position) {
    return sentence->memory + (layer * sentence->source_length + position) * entry_size(network);
}

static void attend_to_source(const Transformer *network, const Sentence *sentence, int64_t layer,
                             Rows out, Rows hidden) {
    const float *entries[MOST_KEYS];
    int64_t length = sentence->source_length;
    for (int64_t i = 0; i < length; i++) entries[i] = memory_entry(network, sentence, layer, i);
    for (int64_t w = 0; w < sentence->open; w++)
        attend(row_of(out, w), row_of(hidden, w), (Entries){entries, length}, &network->heads);
}

// Hypotheses share the entries of their common past, so the cache is never reordered.
static void attend_to_prefix(const Transformer *network, const Sentence *sentence, int64_t layer,
                             Rows out, Rows hidden) {
    const float *entries[MOST_KEYS];
    int64_t last = sentence->position, size = entry_size(network);
    for (int64_t w = 0; w < sentence->open; w++) {
        for (int64_t position = last, place = w; position >= 0; position--) {
            int64_t node = position * sentence->width + place;
            entries[position] = sentence->cache + (node * network->decoder.depth + layer) * size;
            place = sentence->nodes[node].parent;
        }
        float *query = row_of(hidden, w);
        rotate_query_and_key(query, last, &network->heads);
        memcpy((float *)entries[last], query + network->heads.key_size, size * sizeof(float));
        attend(row_of(out, w), query, (Entries){entries, last + 1}, &network->heads);
    }
}

// ---- The encoder and the decoder ----

static void embed(float *out, const Transformer *network, const float *token, int64_t position) {
    const Embedding *embedding = &network->embedding;
    int64_t size = network->d_model;
    for (int64_t i = 0; i < size; i++) out[i] = token[i] * embedding->scale;
    for (int64_t i = 0; embedding->positions && i < size; i++)
        out[i] += embedding->positions[position * size + i];
    if (embedding->norm.weight) normalize(out, out, size, &embedding->norm);
}

INLINE const float *token_vector(const Transformer *network, int64_t token) {
    return network->embedding.tokens + token * network->d_model;
}

INLINE Node *open_nodes(const Sentence *sentence) {
    return sentence->nodes + sentence->position * sentence->width;
}

// Runs the encoder on the sentences' sources, and fills in their memories.
void encode(const Transformer *network, const Workspace *work, Sentence *const *sentences,
            int64_t count) {
    int64_t starts[count], rows = 0;
    for (int64_t s = 0; s < count; s++) {
        const Sentence *sentence = sentences[s];
        starts[s] = rows;
        for (int64_t i = 0; i < sentence->source_length; i++)
            embed(row_of(work->x, rows++), network, token_vector(network, sentence->source[i]), i);
    }
    Batch batch = {network, work, sentences, count, starts, rows};
    for (int64_t index = 0; index < network->encoder.depth; index++) {
        const Layer *layer = &network->encoder.layers[index];
        attention(batch, &layer->self_attention, index, attend_within_source);
        feed_forward(batch, &layer->feed_forward);
    }
    normalize_rows(batch, work->x, work->x, &network->encoder.norm);

    for (int64_t index = 0; index < network->decoder.depth; index++) {
        apply(batch, work->hidden, work->x, &network->decoder.layers[index].memory, STORE);
        for (int64_t s = 0; s < count; s++)
            for (int64_t i = 0; i < sentences[s]->source_length; i++)
                memcpy(memory_entry(network, sentences[s], index, i),
                       row_of(work->hidden, starts[s] + i), entry_size(network) * sizeof(float));
    }
}

// Runs the decoder on the last token of each open hypothesis, and leaves a row of logits for each.
void decode(const Transformer *network, const Workspace *work, Sentence *const *sentences,
            int64_t count) {
    int64_t starts[count], rows = 0;
    for (int64_t s = 0; s < count; s++) {
        const Sentence *sentence = sentences[s];
        starts[s] = rows;
        for (int64_t w = 0; w < sentence->open; w++) {
            const float *token = token_vector(network, open_nodes(sentence)[w].token);
            if (sentence->position == 0 && network->embedding.start)
                token = network->embedding.start;
            embed(row_of(work->x, rows++), network, token, sentence->position);
        }
    }
    Batch batch = {network, work, sentences, count, starts, rows};
    for (int64_t index = 0; index < network->decoder.depth; index++) {
        const Layer *layer = &network->decoder.layers[index];
        attention(batch, &layer->self_attention, index, attend_to_prefix);
        attention(batch, &layer->cross_attention, index, attend_to_source);
        feed_forward(batch, &layer->feed_forward);
    }
    normalize_rows(batch, work->x, work->x, &network->decoder.norm);

    if (network->transform.outputs) {
        apply_activated(batch, work->x, &network->transform);
        normalize_rows(batch, work->x, work->hidden, &network->transform_norm);
    }
    apply(batch, work->logits, work->x, &network->output, STORE);
}
