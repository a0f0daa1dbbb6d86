// One Llama-style transformer block on Q8_0 weights, with a key and value cache, checked against plain C.
// A prompt runs as one batch. Then one graph is built for a single token, and replayed for each of the rest.
//
//   cc transformer.c $(pkg-config --cflags --libs geist-vk) -lm
#include <geist_vk.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 256, HIDDEN = 512, HEAD = 64, HEADS = 4, KV_HEADS = 2, KV_WIDTH = HEAD * KV_HEADS };
enum { CONTEXT = 32, PROMPT = 9, TOKENS = 12 };
#define EPSILON 1e-5f

// Products may round their activations to eight bits, as ggml's CPU backend does.
#define TOLERANCE 0.02

static void check(geist_vk_status status) {
    if (status == GEIST_VK_OK) return;
    fprintf(stderr, "%s\n", geist_vk_last_error());
    exit(1);
}

// --- The model, with random weights ---

enum { F16_ZERO = 0, F16_ONE_1024TH = 0x1400, F16_MINUS_INFINITY = 0xFC00 };

typedef struct {
    uint16_t scale; // f16
    int8_t values[32];
} block_q8_0;

typedef struct {
    int inputs, outputs;
    block_q8_0 *blocks;
    geist_vk_tensor *tensor;
} matrix;

static geist_vk_context *context;
static matrix wq, wk, wv, wo, w_gate, w_up, w_down;
static float norm_weights[WIDTH];
static geist_vk_tensor *norm, *key_cache, *value_cache;

static float random_unit(void) {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (float)(state >> 8) / (1 << 23) - 1;
}

static geist_vk_tensor *tensor(geist_vk_type type, uint64_t row_length, uint64_t rows) {
    geist_vk_tensor *made;
    check(geist_vk_tensor_init(context, type, 2, (uint64_t[]){row_length, rows}, &made));
    return made;
}

static matrix random_matrix(int inputs, int outputs) {
    int count = inputs / 32 * outputs;
    matrix w = {inputs, outputs, calloc(count, sizeof(block_q8_0)), tensor(GEIST_VK_TYPE_Q8_0, inputs, outputs)};
    if (!w.blocks) abort();
    for (int block = 0; block < count; block++) {
        w.blocks[block].scale = F16_ONE_1024TH;
        for (int i = 0; i < 32; i++) w.blocks[block].values[i] = (int8_t)(127 * random_unit());
    }
    check(geist_vk_tensor_set(w.tensor, 0, count * sizeof(block_q8_0), w.blocks));
    return w;
}

static void load_model(void) {
    wq = random_matrix(WIDTH, WIDTH);
    wk = random_matrix(WIDTH, KV_WIDTH);
    wv = random_matrix(WIDTH, KV_WIDTH);
    wo = random_matrix(WIDTH, WIDTH);
    w_gate = random_matrix(WIDTH, HIDDEN);
    w_up = random_matrix(WIDTH, HIDDEN);
    w_down = random_matrix(HIDDEN, WIDTH);

    for (int i = 0; i < WIDTH; i++) norm_weights[i] = 1 + random_unit() / 4;
    norm = tensor(GEIST_VK_TYPE_F32, WIDTH, 1);
    check(geist_vk_tensor_set(norm, 0, sizeof norm_weights, norm_weights));

    key_cache = tensor(GEIST_VK_TYPE_F16, KV_WIDTH, CONTEXT);
    value_cache = tensor(GEIST_VK_TYPE_F16, KV_WIDTH, CONTEXT);
}

static void free_model(void) {
    matrix *matrices[] = {&wq, &wk, &wv, &wo, &w_gate, &w_up, &w_down};
    for (size_t i = 0; i < sizeof matrices / sizeof *matrices; i++) {
        free(matrices[i]->blocks);
        geist_vk_tensor_free(matrices[i]->tensor);
    }
    geist_vk_tensor_free(norm);
    geist_vk_tensor_free(key_cache);
    geist_vk_tensor_free(value_cache);
}

// --- The block as a graph ---

typedef struct {
    int tokens;
    geist_vk_graph *graph;
    geist_vk_tensor *input, *positions, *mask, *output;
} batch;

static geist_vk_tensor *normalised(geist_vk_graph *g, geist_vk_tensor *x) {
    check(geist_vk_rms_norm(g, x, EPSILON, &x));
    check(geist_vk_binary(g, GEIST_VK_OP_MUL, x, norm, &x));
    return x;
}

// [heads * HEAD, tokens] as [HEAD, tokens, heads], which is what attention takes.
static geist_vk_tensor *by_head(geist_vk_graph *g, geist_vk_tensor *x, int heads, int tokens) {
    check(geist_vk_reshape(g, x, 3, (uint64_t[]){HEAD, heads, tokens}, &x));
    check(geist_vk_transpose(g, x, 1, 2, &x));
    return x;
}

static geist_vk_tensor *rotated(const batch *b, geist_vk_tensor *x, int heads) {
    check(geist_vk_reshape(b->graph, x, 3, (uint64_t[]){HEAD, heads, b->tokens}, &x));
    check(geist_vk_rope(b->graph, x, b->positions, NULL, &x));
    check(geist_vk_reshape(b->graph, x, 2, (uint64_t[]){HEAD * heads, b->tokens}, &x));
    return x;
}

static batch build(int tokens) {
    batch b = {.tokens = tokens};
    b.input = tensor(GEIST_VK_TYPE_F32, WIDTH, tokens);
    b.positions = tensor(GEIST_VK_TYPE_I32, tokens, 1);
    b.mask = tensor(GEIST_VK_TYPE_F16, CONTEXT, tokens);
    check(geist_vk_graph_init(context, &b.graph));
    geist_vk_graph *g = b.graph;

    geist_vk_tensor *x = normalised(g, b.input), *q, *k, *v;
    check(geist_vk_mul_mat(g, wq.tensor, x, &q));
    check(geist_vk_mul_mat(g, wk.tensor, x, &k));
    check(geist_vk_mul_mat(g, wv.tensor, x, &v));
    check(geist_vk_set_rows(g, rotated(&b, k, KV_HEADS), b.positions, key_cache));
    check(geist_vk_set_rows(g, v, b.positions, value_cache));

    q = by_head(g, rotated(&b, q, HEADS), HEADS, tokens);
    k = by_head(g, key_cache, KV_HEADS, CONTEXT);
    v = by_head(g, value_cache, KV_HEADS, CONTEXT);
    check(geist_vk_attention(g, q, k, v, b.mask, NULL, &x));
    check(geist_vk_reshape(g, x, 2, (uint64_t[]){WIDTH, tokens}, &x));
    check(geist_vk_mul_mat(g, wo.tensor, x, &x));
    geist_vk_tensor *residual, *gate, *up;
    check(geist_vk_binary(g, GEIST_VK_OP_ADD, x, b.input, &residual));

    x = normalised(g, residual);
    check(geist_vk_mul_mat(g, w_gate.tensor, x, &gate));
    check(geist_vk_mul_mat(g, w_up.tensor, x, &up));
    check(geist_vk_binary(g, GEIST_VK_OP_SWIGLU, gate, up, &x));
    check(geist_vk_mul_mat(g, w_down.tensor, x, &x));
    check(geist_vk_binary(g, GEIST_VK_OP_ADD, x, residual, &b.output));
    check(geist_vk_graph_keep(g, b.output));
    return b;
}

// Runs the tokens from position `first` on. Only the contents of tensors change from one run to the next.
static void run(const batch *b, int first, const float *input, float *output) {
    int32_t positions[CONTEXT];
    uint16_t mask[CONTEXT][CONTEXT];
    for (int token = 0; token < b->tokens; token++) {
        positions[token] = first + token;
        for (int key = 0; key < CONTEXT; key++) mask[token][key] = key <= first + token ? F16_ZERO : F16_MINUS_INFINITY;
    }
    check(geist_vk_tensor_set(b->input, 0, b->tokens * WIDTH * sizeof *input, input));
    check(geist_vk_tensor_set(b->positions, 0, b->tokens * sizeof *positions, positions));
    check(geist_vk_tensor_set(b->mask, 0, b->tokens * sizeof *mask, mask));
    check(geist_vk_graph_compute(b->graph));
    check(geist_vk_tensor_get(b->output, 0, b->tokens * WIDTH * sizeof *output, output));
}

static void free_batch(batch *b) {
    geist_vk_graph_free(b->graph); // and with it, the output
    geist_vk_tensor_free(b->input);
    geist_vk_tensor_free(b->positions);
    geist_vk_tensor_free(b->mask);
}

// --- The same block in plain C, one token at a time ---

static void plain_norm(const float *x, float *y) {
    float squares = 0;
    for (int i = 0; i < WIDTH; i++) squares += x[i] * x[i];
    for (int i = 0; i < WIDTH; i++) y[i] = x[i] / sqrtf(squares / WIDTH + EPSILON) * norm_weights[i];
}

static void plain_product(const matrix *w, const float *x, float *y) {
    for (int row = 0; row < w->outputs; row++) {
        const block_q8_0 *blocks = w->blocks + row * w->inputs / 32;
        y[row] = 0;
        for (int i = 0; i < w->inputs; i++) y[row] += blocks[i / 32].values[i % 32] / 1024.0f * x[i];
    }
}

static void plain_rope(float *x, int length, int position) {
    for (int i = 0; i < length; i += 2) {
        float angle = position * powf(10000, -(float)(i % HEAD) / HEAD), a = x[i], b = x[i + 1];
        x[i] = a * cosf(angle) - b * sinf(angle);
        x[i + 1] = a * sinf(angle) + b * cosf(angle);
    }
}

static void plain_block(int position, const float *input, float *output) {
    static float keys[CONTEXT][KV_WIDTH], values[CONTEXT][KV_WIDTH];
    float x[WIDTH], q[WIDTH], attended[WIDTH] = {0}, gate[HIDDEN], up[HIDDEN];

    plain_norm(input, x);
    plain_product(&wq, x, q);
    plain_product(&wk, x, keys[position]);
    plain_product(&wv, x, values[position]);
    plain_rope(q, WIDTH, position);
    plain_rope(keys[position], KV_WIDTH, position);
    for (int head = 0; head < HEADS; head++) {
        int own = head * HEAD, shared = head / (HEADS / KV_HEADS) * HEAD;
        float total = 0;
        for (int key = 0; key <= position; key++) {
            float score = 0;
            for (int i = 0; i < HEAD; i++) score += q[own + i] * keys[key][shared + i];
            float weight = expf(score / sqrtf(HEAD));
            for (int i = 0; i < HEAD; i++) attended[own + i] += weight * values[key][shared + i];
            total += weight;
        }
        for (int i = 0; i < HEAD; i++) attended[own + i] /= total;
    }
    plain_product(&wo, attended, output);
    for (int i = 0; i < WIDTH; i++) output[i] += input[i];

    plain_norm(output, x);
    plain_product(&w_gate, x, gate);
    plain_product(&w_up, x, up);
    for (int i = 0; i < HIDDEN; i++) up[i] *= gate[i] / (1 + expf(-gate[i]));
    plain_product(&w_down, up, x);
    for (int i = 0; i < WIDTH; i++) output[i] += x[i];
}

int main(void) {
    static float input[TOKENS * WIDTH], output[TOKENS * WIDTH];
    for (int i = 0; i < TOKENS * WIDTH; i++) input[i] = random_unit();

    geist_vk_context_options options = {.struct_size = sizeof options, .strict = 1};
    check(geist_vk_context_init(0, &options, &context));
    load_model();

    batch prompt = build(PROMPT), step = build(1);
    run(&prompt, 0, input, output);
    for (int token = PROMPT; token < TOKENS; token++) run(&step, token, input + token * WIDTH, output + token * WIDTH);

    int wrong = 0;
    for (int token = 0; token < TOKENS; token++) {
        float expected[WIDTH];
        plain_block(token, input + token * WIDTH, expected);
        double error = 0, size = 0;
        for (int i = 0; i < WIDTH; i++) {
            error += pow(output[token * WIDTH + i] - expected[i], 2);
            size += pow(expected[i], 2);
        }
        printf("token %2d: relative error %.5f\n", token, sqrt(error / size));
        wrong += !(sqrt(error / size) < TOLERANCE);
    }

    free_batch(&prompt);
    free_batch(&step);
    free_model();
    geist_vk_context_free(context);
    puts(wrong ? "The results differ from plain C" : "The results match plain C");
    return wrong != 0;
}
