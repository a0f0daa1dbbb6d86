// Running, replaying and growing graphs, the general node, and threads.
#include "harness.h"

#include <pthread.h>

static void check_replay(void) {
    geist_vk_tensor *x = floats(SHAPE(3), FLOATS(1, 2, 3)), *square, *sum, *tail;
    float value;
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_unary(graph, GEIST_VK_OP_SQR, x, &square));
    OK(geist_vk_slice(graph, square, 0, 1, 2, &tail));
    OK(geist_vk_binary(graph, GEIST_VK_OP_ADD, square, x, &sum));
    OK(geist_vk_graph_keep(graph, sum));
    INVALID(geist_vk_tensor_get(sum, 0, 4, &value), "compute its graph first");
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_synchronize(context));
    HOLDS(sum, 2, 6, 12);
    INVALID(geist_vk_tensor_get(square, 0, 4, &value), "geist_vk_graph_keep");

    // A write after a run is queued does not reach that run.
    OK(geist_vk_tensor_set(x, 0, 4, (float[]){4}));
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_tensor_set(x, 0, 4, (float[]){5}));
    HOLDS(sum, 20, 6, 12);

    // Keeping and adding both make a new plan.
    OK(geist_vk_graph_keep(graph, tail));
    INVALID(geist_vk_tensor_get(square, 0, 4, &value), "compute its graph first");
    OK(geist_vk_graph_compute(graph));
    HOLDS(square, 25, 4, 9);
    HOLDS(tail, 4, 9);
    OK(geist_vk_copy(graph, sum, x));
    GIVES(x, 30, 6, 12);
}

// Nodes mean what they would one after the other, also when one writes over an earlier result.
static void check_order(void) {
    geist_vk_tensor *x = floats(SHAPE(4), FLOATS(1, 2, 3, 4)), *twice, *before, *middle, *after, *both;
    OK(geist_vk_scale(graph, x, 2, 0, &twice));
    OK(geist_vk_unary(graph, GEIST_VK_OP_NEG, twice, &before));
    OK(geist_vk_slice(graph, twice, 0, 1, 2, &middle));
    OK(geist_vk_copy(graph, floats(SHAPE(2), FLOATS(10, 20)), middle));
    OK(geist_vk_graph_append(graph, NODE(.op = GEIST_VK_OP_ADD, .sources = {twice, x}, .result = twice), &after));
    OK(geist_vk_concat(graph, before, twice, 0, &both));
    GIVES(both, -2, -4, -6, -8, 3, 12, 23, 12);
}

static void check_general_nodes(void) {
    geist_vk_tensor *x = floats(SHAPE(3), FLOATS(-2, 0, 4)), *r;
    OK(geist_vk_graph_append(graph, NODE(.op = GEIST_VK_OP_LEAKY_RELU, .sources = {x}, .params = {{.f = 0.5f}}), &r));
    GIVES(r, -1, 0, 4);
    OK(geist_vk_graph_append(graph, NODE(.op = GEIST_VK_OP_ARGSORT, .sources = {x}, .params = {{.i = 1}}), &r));
    GIVES(r, 2, 1, 0);

    geist_vk_node *repeat = NODE(.op = GEIST_VK_OP_REPEAT, .sources = {x});
    INVALID(geist_vk_graph_append(graph, repeat, &r), "result is NULL");
    repeat->result = placeholder(GEIST_VK_TYPE_F32, SHAPE(3, 2));
    OK(geist_vk_graph_append(graph, repeat, &r));
    GIVES(r, -2, 0, 4, -2, 0, 4);

    geist_vk_tensor *range = zeros(GEIST_VK_TYPE_F32, SHAPE(3));
    geist_vk_node *count = NODE(.op = GEIST_VK_OP_ARANGE, .params = {{.f = 1}, {.f = 7}, {.f = 2}}, .result = range);
    OK(geist_vk_graph_append(graph, count, &r));
    GIVES(range, 1, 3, 5);
}

static void check_support(void) {
    geist_vk_tensor *weights = placeholder(GEIST_VK_TYPE_Q4_K, SHAPE(4096, 4096)), *r;
    geist_vk_tensor *x = placeholder(GEIST_VK_TYPE_F32, SHAPE(4096, 7));
    OK(geist_vk_supports_op(context, NODE(.op = GEIST_VK_OP_MUL_MAT, .sources = {weights, x})));
    INVALID(geist_vk_mul_mat(graph, weights, x, &r), "weights is a placeholder");
    INVALID(geist_vk_supports_op(context, NODE(.op = GEIST_VK_OP_ADD, .sources = {x, weights})), "sources[1]");

    // The context is strict, and the answer is still the truth.
    geist_vk_node *tanh_node = NODE(.op = GEIST_VK_OP_TANH, .sources = {zeros(GEIST_VK_TYPE_Q4_K, SHAPE(256))});
    FAILS(geist_vk_supports_op(context, tanh_node), GEIST_VK_ERROR_UNSUPPORTED, "q4_K");
    FAILS(geist_vk_graph_append(graph, tanh_node, &r), GEIST_VK_ERROR_UNSUPPORTED, "q4_K");
    geist_vk_node *later = NODE(.op = GEIST_VK_OP_NEG, .sources = {x}, .params = {[9] = {.i = 1}});
    FAILS(geist_vk_supports_op(context, later), GEIST_VK_ERROR_UNSUPPORTED, "word 9");

    uint64_t count = 1;
    OK(geist_vk_fallback_count(GEIST_VK_FALLBACK_OP, &count));
    CHECK(count == 0);
}

void test_graphs(void) {
    start();
    check_replay();
    check_order();
    check_general_nodes();
    check_support();
}

enum { THREADS = 8, ROUNDS = 20 };
static pthread_barrier_t barrier;

// Half the threads race to open the device, and half share one context.
static void *work(void *argument) {
    int index = *(int *)argument;
    geist_vk_context *own = NULL;
    pthread_barrier_wait(&barrier);
    if (index == 0) start();
    if (index % 2) OK(geist_vk_context_init(0, NULL, &own));
    pthread_barrier_wait(&barrier);

    geist_vk_graph *mine;
    geist_vk_tensor *x, *y;
    OK(geist_vk_graph_init(own ? own : context, &mine));
    OK(geist_vk_tensor_init(own ? own : context, GEIST_VK_TYPE_F32, SHAPE(2), &x));
    OK(geist_vk_scale(mine, x, 2, (float)index, &y));
    OK(geist_vk_graph_keep(mine, y));
    char words[32];
    snprintf(words, sizeof words, "op is %d,", 9000 + index);
    INVALID(geist_vk_unary(mine, 9000 + index, x, &y), words);
    for (int round = 0; round < ROUNDS; round++) {
        OK(geist_vk_tensor_set(x, 0, 8, (float[]){round, 100 * index}));
        OK(geist_vk_graph_compute(mine));
        HOLDS(y, 2 * round + index, 201 * index);
    }
    CHECK(strstr(geist_vk_last_error(), words) != NULL);
    geist_vk_tensor_free(x);
    geist_vk_graph_free(mine);
    geist_vk_context_free(own);
    return NULL;
}

void test_threads(void) {
    pthread_t threads[THREADS];
    int indexes[THREADS];
    CHECK(pthread_barrier_init(&barrier, NULL, THREADS) == 0);
    for (int i = 0; i < THREADS; i++) {
        indexes[i] = i;
        CHECK(pthread_create(&threads[i], NULL, work, &indexes[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(strcmp(geist_vk_last_error(), "") == 0);
}
