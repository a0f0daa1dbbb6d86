// Buffers, mappings, tensors, and freeing things early.
#include "harness.h"

static void check_mapping(geist_vk_memory memory) {
    geist_vk_buffer *buffer;
    geist_vk_tensor *x, *y;
    void *data;
    OK(geist_vk_buffer_init(context, 1001, memory, &buffer));
    OK(geist_vk_tensor_init_in(buffer, 64, GEIST_VK_TYPE_F32, SHAPE(3), NULL, &x));
    owned(x);

    OK(geist_vk_buffer_map(buffer, 0, 1001, GEIST_VK_ACCESS_READ_WRITE, &data));
    CHECK((uintptr_t)data % 64 == 0 && memcmp(data, (char[1001]){0}, 1001) == 0);
    memcpy((char *)data + 64, (float[]){1, 2, 3}, 12);
    ((char *)data)[1000] = 42;

    // While it is mapped, the host and the device would disagree about its bytes.
    OK(geist_vk_scale(graph, x, 10, 0, &y));
    OK(geist_vk_copy(graph, y, x));
    INVALID(geist_vk_graph_compute(graph), "mapped");
    INVALID(geist_vk_tensor_set(x, 0, 4, (float[]){9}), "mapped");
    INVALID(geist_vk_tensor_get(x, 0, 4, (float[]){0}), "mapped");
    INVALID(geist_vk_buffer_map(buffer, 0, 1, GEIST_VK_ACCESS_READ, &data), "buffer is mapped");
    CHECK(data == NULL);
    OK(geist_vk_buffer_unmap(buffer));
    INVALID(geist_vk_buffer_unmap(buffer), "buffer is not mapped");

    // A map waits for the work before it.
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_buffer_map(buffer, 68, 933, GEIST_VK_ACCESS_READ, &data));
    CHECK((uintptr_t)data % 64 == 4 && ((float *)data)[0] == 200 && ((float *)data)[1] == 300);
    CHECK(((char *)data)[932] == 42);
    OK(geist_vk_buffer_unmap(buffer));

    // Freeing unmaps, and the tensor keeps the memory.
    OK(geist_vk_buffer_map(buffer, 68, 4, GEIST_VK_ACCESS_READ_WRITE, &data));
    *(float *)data = 7;
    geist_vk_buffer_free(buffer);
    GIVES(x, 1000, 70, 3000);
}

// The device fetches a large upload from pinned memory itself, unless it is busy. Either way the bytes are free at once.
static void check_pinned_source(void) {
    enum { COUNT = 1 << 20, START = 16 };
    geist_vk_buffer *buffer;
    geist_vk_graph *work;
    geist_vk_tensor *x = zeros(GEIST_VK_TYPE_F32, SHAPE(COUNT)), *doubled;
    void *data;
    OK(geist_vk_graph_init(context, &work));
    OK(geist_vk_scale(work, x, 2, 0, &doubled));
    OK(geist_vk_copy(work, doubled, x));
    OK(geist_vk_buffer_init(context, 4 * (START + COUNT), GEIST_VK_MEMORY_PINNED, &buffer));
    OK(geist_vk_buffer_map(buffer, 4 * START, 4 * COUNT, GEIST_VK_ACCESS_READ_WRITE, &data));
    float *values = data;
    for (int busy = 0; busy < 2; busy++) {
        for (int i = 0; i < COUNT; i++) values[i] = (float)(i + busy);
        for (int run = 0; run < 8 * busy; run++) OK(geist_vk_graph_compute(work));
        OK(geist_vk_tensor_set(x, 0, 4 * COUNT, values));
        memset(values, 0, 4 * COUNT);
        OK(geist_vk_graph_compute(work));
        OK(geist_vk_tensor_get(x, 0, 4 * COUNT, values));
        int right = 0;
        for (int i = 0; i < COUNT; i++) right += values[i] == 2.0f * (float)(i + busy);
        CHECK(right == COUNT);
    }
    geist_vk_graph_free(work);
    geist_vk_buffer_free(buffer);
}

void test_buffers(void) {
    start();
    check_mapping(GEIST_VK_MEMORY_DEVICE);
    check_mapping(GEIST_VK_MEMORY_PINNED);
    check_pinned_source();

    geist_vk_buffer *buffer = NULL;
    NO_MEMORY(geist_vk_buffer_init(context, 1ull << 42, GEIST_VK_MEMORY_DEVICE, &buffer));
    CHECK(buffer == NULL);
    HOLDS(floats(SHAPE(2), FLOATS(1, 2)), 1, 2);
}

void test_tensors(void) {
    start();
    geist_vk_tensor *x = zeros(GEIST_VK_TYPE_F32, SHAPE(2, 2)), *all, *column, *result;
    OK(geist_vk_tensor_set(x, 4, 8, (float[]){5, 6}));
    HOLDS(x, 0, 5, 6, 0);
    float one = 0;
    OK(geist_vk_tensor_get(x, 8, 4, &one));
    CHECK(one == 6);

    geist_vk_tensor_info info = {.struct_size = sizeof info};
    OK(geist_vk_tensor_get_info(placeholder(GEIST_VK_TYPE_Q4_0, SHAPE(64, 3)), &info));
    CHECK(info.type == GEIST_VK_TYPE_Q4_0 && info.size == 108 && info.shape[1] == 3 && info.shape[3] == 1);
    CHECK(info.strides[0] == 18 && info.strides[1] == 36);
    INVALID(geist_vk_tensor_get(placeholder(GEIST_VK_TYPE_F32, SHAPE(1)), 0, 4, &one), "tensor is a placeholder");

    geist_vk_buffer *buffer;
    OK(geist_vk_buffer_init(context, 24, GEIST_VK_MEMORY_DEVICE, &buffer));
    OK(geist_vk_tensor_init_in(buffer, 0, GEIST_VK_TYPE_F32, SHAPE(6), NULL, &all));
    OK(geist_vk_tensor_init_in(buffer, 4, GEIST_VK_TYPE_F32, SHAPE(3), (uint64_t[]){8}, &column));
    geist_vk_buffer_free(buffer);
    OK(geist_vk_tensor_set(owned(all), 0, 24, (float[]){0, 1, 2, 3, 4, 5}));
    INVALID(geist_vk_tensor_get(owned(column), 0, 4, &one), "tensor is a view with gaps");
    OK(geist_vk_cast(graph, column, GEIST_VK_TYPE_F32, &result));
    GIVES(result, 1, 3, 5);

    geist_vk_tensor *empty = zeros(GEIST_VK_TYPE_F32, SHAPE(4, 0));
    OK(geist_vk_tensor_set(empty, 0, 0, NULL));
    OK(geist_vk_unary(graph, GEIST_VK_OP_NEG, empty, &result));
    OK(geist_vk_graph_keep(graph, result));
    OK(geist_vk_graph_compute(graph));
    OK(geist_vk_tensor_get(result, 0, 0, NULL));
}

// Frees everything but the output while the work is still queued, and reuses the memory at once.
void test_lifetimes(void) {
    enum { LENGTH = 1 << 18, RUNS = 8 };
    start();
    for (int round = 0; round < 4; round++) {
        geist_vk_context *own;
        geist_vk_graph *work;
        geist_vk_buffer *buffer;
        geist_vk_tensor *x, *y, *last, *sum = zeros(GEIST_VK_TYPE_F32, SHAPE(1));
        OK(geist_vk_context_init(0, NULL, &own));
        OK(geist_vk_graph_init(own, &work));
        OK(geist_vk_buffer_init(own, 4 * LENGTH, round % 2 ? GEIST_VK_MEMORY_PINNED : GEIST_VK_MEMORY_DEVICE, &buffer));
        OK(geist_vk_tensor_init_in(buffer, 0, GEIST_VK_TYPE_F32, SHAPE(LENGTH), NULL, &x));
        OK(geist_vk_scale(work, x, 1, 1, &y));
        OK(geist_vk_copy(work, y, x));
        OK(geist_vk_slice(work, x, 0, LENGTH - 1, 1, &last));
        OK(geist_vk_copy(work, last, sum));
        geist_vk_tensor_free(y); // the graph's, so ignored

        geist_vk_tensor_free(x);
        if (round < 2) geist_vk_buffer_free(buffer), geist_vk_context_free(own);
        for (int run = 0; run < RUNS; run++) OK(geist_vk_graph_compute(work));
        geist_vk_graph_free(work);
        if (round >= 2) geist_vk_buffer_free(buffer);

        geist_vk_tensor *reused = zeros(GEIST_VK_TYPE_F32, SHAPE(LENGTH));
        HOLDS(sum, RUNS);
        float value = -1;
        OK(geist_vk_tensor_get(reused, 4 * (LENGTH - 1), 4, &value));
        CHECK(value == 0);
        if (round >= 2) geist_vk_context_free(own);
    }
}
