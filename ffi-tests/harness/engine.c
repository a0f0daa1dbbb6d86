// What an engine needs besides graphs: fences, GGUF's types, its own memory, compiling ahead, views and precision.
#include "harness.h"

#define F32 GEIST_VK_TYPE_F32

static void check_fences(void) {
    geist_vk_fence *fence = NULL, *unreached;
    geist_vk_buffer *pinned;
    geist_vk_tensor *x, *y;
    void *data;
    uint32_t reached = 7;
    OK(geist_vk_buffer_init(context, 8, GEIST_VK_MEMORY_PINNED, &pinned));
    OK(geist_vk_tensor_init_in(pinned, 0, F32, SHAPE(2), NULL, &x));
    OK(geist_vk_scale(graph, owned(x), 1, 3, &y));
    OK(geist_vk_copy(graph, y, x));
    for (int run = 1; run <= 2; run++) {
        OK(geist_vk_graph_compute(graph));
        OK(geist_vk_fence_init(context, &fence));
        if (run == 1) OK(geist_vk_fence_wait(fence));
        do OK(geist_vk_fence_poll(fence, &reached));
        while (run == 2 && !reached);
        CHECK(reached == 1);
        geist_vk_fence_free(fence);
        OK(geist_vk_buffer_map(pinned, 0, 8, GEIST_VK_ACCESS_READ, &data));
        CHECK(((float *)data)[1] == 3 * run);
        OK(geist_vk_buffer_unmap(pinned));
    }
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_fence_init(context, &unreached));
    INVALID(geist_vk_fence_poll(unreached, NULL), "reached is NULL");
    geist_vk_fence_free(unreached);
    geist_vk_fence_free(NULL);
    geist_vk_buffer_free(pinned);
    GIVES(x, 12, 12);

    INVALID(geist_vk_fence_init(NULL, &fence), "context is NULL");
    INVALID(geist_vk_fence_init(context, NULL), "fence is NULL");
    INVALID(geist_vk_fence_wait(NULL), "fence is NULL");
    INVALID(geist_vk_fence_poll(NULL, &reached), "fence is NULL");
    CHECK(reached == 0);
}

static void check_gguf_types(void) {
    geist_vk_type type;
    OK(geist_vk_type_from_gguf(12, &type));
    CHECK(type == GEIST_VK_TYPE_Q4_K);
    OK(geist_vk_type_from_gguf(8, &type));
    CHECK(type == GEIST_VK_TYPE_Q8_0);
    FAILS(geist_vk_type_from_gguf(4, &type), GEIST_VK_ERROR_UNSUPPORTED, "number is 4");
    INVALID(geist_vk_type_from_gguf(0, NULL), "type is NULL");
}

static void check_compiling(void) {
    enum { SIDE = 1024 };
    geist_vk_graph_info info = {.struct_size = sizeof info};
    geist_vk_tensor *count = zeros(F32, SHAPE(1)), *ones = floats(SHAPE(1, SIDE), FLOATS(1)), *y;
    OK(geist_vk_graph_get_info(graph, &info));
    CHECK(info.dispatches == 0 && info.working_memory == 0);
    OK(geist_vk_graph_compile(graph));

    OK(geist_vk_mul_mat(graph, ones, ones, &y));
    OK(geist_vk_unary(graph, GEIST_VK_OP_SUM, y, &y));
    OK(geist_vk_binary(graph, GEIST_VK_OP_ADD, y, count, &y));
    OK(geist_vk_copy(graph, y, count));
    OK(geist_vk_graph_get_info(graph, &info));
    CHECK(info.dispatches >= 2 && info.working_memory >= 4 * SIDE * SIDE && info.working_memory < 8 * SIDE * SIDE);
    OK(geist_vk_graph_compile(graph));
    OK(geist_vk_graph_compile(graph));
    HOLDS(count, 0);
    GIVES(count, 1);

    INVALID(geist_vk_graph_compile(NULL), "graph is NULL");
    INVALID(geist_vk_graph_get_info(NULL, &info), "graph is NULL");
    INVALID(geist_vk_graph_get_info(graph, NULL), "info is NULL");
    INVALID(geist_vk_graph_get_info(graph, &(geist_vk_graph_info){.struct_size = 4}), "struct_size");
}

static void check_views(void) {
    // Two tokens, each with two heads of Q, then one of K, of two elements.
    geist_vk_tensor *x = floats(SHAPE(6, 2), FLOATS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)), *joined, *q, *k, *y = NULL;
    OK(geist_vk_scale(graph, x, 10, 0, &joined));
    OK(geist_vk_view(graph, joined, 0, SHAPE(2, 2, 2), (uint64_t[]){4, 8, 24}, &q));
    OK(geist_vk_view(graph, joined, 16, SHAPE(2, 1, 2), (uint64_t[]){4, 8, 24}, &k));

    INVALID(geist_vk_view(graph, joined, 20, SHAPE(2, 2), (uint64_t[]){4, 24}, &y), "reach outside a");
    INVALID(geist_vk_view(graph, joined, UINT64_MAX - 3, SHAPE(2), NULL, &y), "reach outside a");
    INVALID(geist_vk_view(graph, joined, 2, SHAPE(2), NULL, &y), "offset 2");
    INVALID(geist_vk_view(graph, joined, 0, SHAPE(2), (uint64_t[]){6}, &y), "strides");
    INVALID(geist_vk_view(graph, q, 0, SHAPE(2), NULL, &y), "a is a view with gaps");
    INVALID(geist_vk_view(graph, NULL, 0, SHAPE(2), NULL, &y), "a is NULL");
    INVALID(geist_vk_view(graph, joined, 0, 1, NULL, NULL, &y), "shape is NULL");
    CHECK(y == NULL);

    OK(geist_vk_binary(graph, GEIST_VK_OP_ADD, q, k, &y));
    GIVES(y, 40, 60, 60, 80, 160, 180, 180, 200);
}

static void check_precision(void) {
    // One block of Q8_0 that picks the second element, which eight bits beside the first would round to zero.
    unsigned char block[34] = {0x00, 0x3c, 0, 1};
    geist_vk_tensor *weights = zeros(GEIST_VK_TYPE_Q8_0, SHAPE(32)), *x = floats(SHAPE(32), FLOATS(1000, 1.5f)), *y;
    geist_vk_matmul_options options = {.struct_size = sizeof options};
    OK(geist_vk_tensor_set(weights, 0, sizeof block, block));
    for (options.precision = GEIST_VK_PRECISION_F16; options.precision <= GEIST_VK_PRECISION_F32; options.precision++) {
        OK(geist_vk_matmul(graph, weights, x, &options, &y));
        GIVES(y, 1.5f);
    }
    INVALID(geist_vk_matmul(graph, weights, x, &options, &y), "options->precision is 3");
    INVALID(geist_vk_matmul(graph, NULL, x, NULL, &y), "weights is NULL");

    geist_vk_tensor *experts = floats(SHAPE(1, 1, 2), FLOATS(2, 3)), *five = floats(SHAPE(1), FLOATS(5));
    options = (geist_vk_matmul_options){.struct_size = sizeof options, .ids = ints(SHAPE(1), INTS(1))};
    OK(geist_vk_matmul(graph, experts, five, &options, &y));
    GIVES(y, 15);
    OK(geist_vk_matmul(graph, five, five, NULL, &y));
    GIVES(y, 25);
}

void test_engine(void) {
    start();
    check_fences();
    check_gguf_types();
    check_compiling();
    check_views();
    check_precision();
}

static void check_read_only(const float *values, uint64_t page) {
    geist_vk_buffer *buffer;
    geist_vk_tensor *x, *y;
    void *data;
    OK(geist_vk_buffer_init_host(context, values, page, GEIST_VK_ACCESS_READ, &buffer));
    INVALID(geist_vk_tensor_init_in(buffer, page - 64, F32, SHAPE(1), NULL, &x), "");
    OK(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(2), NULL, &x));
    OK(geist_vk_unary(graph, GEIST_VK_OP_NEG, x, &y));
    INVALID(geist_vk_tensor_set(x, 0, 4, (float[]){9}), "for reading only");
    INVALID(geist_vk_copy(graph, y, x), "for reading only");
    INVALID(geist_vk_tensor_copy(context, zeros(F32, SHAPE(2)), x), "for reading only");
    INVALID(geist_vk_buffer_map(buffer, 0, 4, GEIST_VK_ACCESS_READ_WRITE, &data), "for reading only");
    GIVES(y, -values[0], -values[1]);
    geist_vk_tensor_free(x);
    geist_vk_buffer_free(buffer);
}

void test_host_memory(void) {
    enum { ANY_PAGE = 1 << 16 };
    geist_vk_device_info info = {.struct_size = sizeof info};
    geist_vk_buffer *buffer = NULL;
    geist_vk_tensor *x, *y;
    char *block = calloc(2, ANY_PAGE);
    float *values = (float *)(block + -(uintptr_t)block % ANY_PAGE);
    start();
    OK(geist_vk_device_get_info(0, &info));
    INVALID(geist_vk_buffer_init_host(NULL, values, 8, GEIST_VK_ACCESS_READ, &buffer), "context is NULL");
    INVALID(geist_vk_buffer_init_host(context, NULL, 8, GEIST_VK_ACCESS_READ, &buffer), "data is NULL");
    INVALID(geist_vk_buffer_init_host(context, values, 8, GEIST_VK_ACCESS_READ, NULL), "buffer is NULL");
    INVALID(geist_vk_buffer_init_host(context, values, 0, GEIST_VK_ACCESS_READ, &buffer), "size is 0");
    INVALID(geist_vk_buffer_init_host(context, values, 8, 2, &buffer), "access is 2");
    if (info.host_alignment == 0) {
        FAILS(geist_vk_buffer_init_host(context, values, 8, GEIST_VK_ACCESS_READ, &buffer), GEIST_VK_ERROR_UNSUPPORTED,
              "cannot use the host's memory");
        free(block);
        return;
    }
    INVALID(geist_vk_buffer_init_host(context, values + 1, 8, GEIST_VK_ACCESS_READ, &buffer), "data is not a multiple");
    FAILS(geist_vk_buffer_init_host(context, values, 1ull << 60, GEIST_VK_ACCESS_READ, &buffer),
          GEIST_VK_ERROR_OUT_OF_MEMORY, "one buffer");
    CHECK(buffer == NULL);

    OK(geist_vk_buffer_init_host(context, values, 8, GEIST_VK_ACCESS_READ_WRITE, &buffer));
    OK(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(2), NULL, &x));
    // Written after the buffer is made, so a copy would miss it.
    values[0] = 1, values[1] = 2;
    OK(geist_vk_scale(graph, x, 3, 0, &y));
    OK(geist_vk_copy(graph, y, x));
    GIVES(x, 3, 6);
    CHECK(values[0] == 3 && values[1] == 6);
    geist_vk_tensor_free(x);
    geist_vk_buffer_free(buffer);

    check_read_only(values, info.host_alignment);
    OK(geist_vk_synchronize(context));
    free(block);
}

void test_no_host_memory(void) {
    setenv("GEIST_VK_DISABLE", "host-import", 1);
    test_host_memory();
}

void test_copies(void) {
    geist_vk_device_info info = {.struct_size = sizeof info};
    geist_vk_context *second;
    geist_vk_tensor *there, *y;
    uint64_t through_host;
    list_device_twice();
    start();
    OK(geist_vk_context_init(1, NULL, &second));
    OK(geist_vk_tensor_init(second, F32, SHAPE(4), &there));
    geist_vk_tensor *x = floats(SHAPE(2, 2), FLOATS(1, 2, 3, 4)), *here = zeros(F32, SHAPE(4));

    OK(geist_vk_scale(graph, x, 2, 0, &y));
    INVALID(geist_vk_tensor_copy(second, y, there), "source exists only while its graph runs");
    OK(geist_vk_graph_keep(graph, y));
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_tensor_copy(second, y, owned(there)));
    OK(geist_vk_tensor_copy(context, x, y));
    HOLDS(there, 2, 4, 6, 8);
    HOLDS(y, 1, 2, 3, 4);
    OK(geist_vk_device_get_info(0, &info));
    OK(geist_vk_fallback_count(GEIST_VK_FALLBACK_HOST_COPY, &through_host));
    CHECK(through_host == 0 || info.host_alignment == 0);

    INVALID(geist_vk_tensor_copy(NULL, x, here), "context is NULL");
    INVALID(geist_vk_tensor_copy(context, NULL, here), "source is NULL");
    INVALID(geist_vk_tensor_copy(context, x, NULL), "destination is NULL");
    INVALID(geist_vk_tensor_copy(context, x, there), "destination: it is on device 1");
    INVALID(geist_vk_tensor_copy(context, zeros(F32, SHAPE(3)), here), "source is f32[3");
    INVALID(geist_vk_tensor_copy(context, zeros(GEIST_VK_TYPE_I32, SHAPE(4)), here), "source is i32[4");
    INVALID(geist_vk_tensor_copy(context, x, placeholder(F32, SHAPE(4))), "destination is a placeholder");
    OK(geist_vk_transpose(graph, x, 0, 1, &y));
    INVALID(geist_vk_tensor_copy(context, y, here), "source is a view with gaps");
    HOLDS(here, 0, 0, 0, 0);
    geist_vk_context_free(second);
}
