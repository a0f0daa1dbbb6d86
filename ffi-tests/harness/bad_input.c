// Every kind of bad input gets a status and a message that names the argument, and changes nothing.
#include "harness.h"

#define F32 GEIST_VK_TYPE_F32

static geist_vk_buffer *buffer, *no_buffer;
static geist_vk_context *no_context;
static geist_vk_graph *no_graph;
static geist_vk_tensor *x, *rows, *r;
static void *data;

// `x` is the first 16 of the 64 bytes of `buffer`.
static void before(void) {
    start();
    OK(geist_vk_buffer_init(context, 64, GEIST_VK_MEMORY_DEVICE, &buffer));
    OK(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(2, 2), NULL, &x));
    OK(geist_vk_tensor_set(owned(x), 0, 16, (float[]){1, 2, 3, 4}));
    rows = ints(SHAPE(2), INTS(1, 0));
}

static void after(void) {
    CHECK(!r && !no_buffer && !no_context && !no_graph && !data);
    OK(geist_vk_unary(graph, GEIST_VK_OP_NEG, x, &r));
    GIVES(r, -1, -2, -3, -4);
    HOLDS(x, 1, 2, 3, 4);
    geist_vk_buffer_free(buffer);
    buffer = NULL;
}

#define NO(name, call) INVALID(call, name " is NULL")

// A function that takes a graph, a tensor called `first`, more arguments and a result.
#define NO_NULLS(function, first, ...)                                                                                 \
    NO("graph", function(NULL, x, __VA_ARGS__, &r));                                                                   \
    NO(first, function(graph, NULL, __VA_ARGS__, &r));                                                                 \
    NO("result", function(graph, x, __VA_ARGS__, NULL))

static void check_null_in_graphs(void) {
    geist_vk_node *node = NODE(.op = GEIST_VK_OP_NEG, .sources = {x});
    NO("context", geist_vk_supports_op(NULL, node));
    NO("node", geist_vk_supports_op(context, NULL));
    NO("context", geist_vk_graph_init(NULL, &no_graph));
    NO("graph", geist_vk_graph_init(context, NULL));
    NO("graph", geist_vk_graph_append(NULL, node, &r));
    NO("node", geist_vk_graph_append(graph, NULL, &r));
    NO("result", geist_vk_graph_append(graph, NODE(.op = GEIST_VK_OP_NEG, .sources = {x}, .result = x), NULL));
    NO("sources[1]", geist_vk_graph_append(graph, NODE(.op = GEIST_VK_OP_ADD, .sources = {x}), &r));
    NO("graph", geist_vk_graph_keep(NULL, x));
    NO("tensor", geist_vk_graph_keep(graph, NULL));
    NO("graph", geist_vk_graph_compute(NULL));

    NO_NULLS(geist_vk_reshape, "a", SHAPE(4));
    NO_NULLS(geist_vk_transpose, "a", 0, 1);
    NO_NULLS(geist_vk_slice, "a", 0, 0, 1);
    NO_NULLS(geist_vk_scale, "a", 1, 0);
    NO_NULLS(geist_vk_clamp, "a", 0, 1);
    NO_NULLS(geist_vk_norm, "a", 0);
    NO_NULLS(geist_vk_rms_norm, "a", 0);
    NO_NULLS(geist_vk_soft_max, "a", NULL, 1);
    NO_NULLS(geist_vk_mul_mat, "weights", x);
    NO_NULLS(geist_vk_mul_mat_id, "experts", x, rows);
    NO_NULLS(geist_vk_rope, "a", rows, NULL);
    NO_NULLS(geist_vk_attention, "q", x, x, NULL, NULL);
    NO_NULLS(geist_vk_conv_2d, "kernel", x, NULL);
    NO_NULLS(geist_vk_get_rows, "table", rows);
    NO_NULLS(geist_vk_concat, "a", x, 0);
    NO_NULLS(geist_vk_top_k, "a", 1);
    NO_NULLS(geist_vk_cast, "a", F32);
    NO("shape", geist_vk_reshape(graph, x, 1, NULL, &r));
    NO("graph", geist_vk_unary(NULL, GEIST_VK_OP_NEG, x, &r));
    NO("a", geist_vk_unary(graph, GEIST_VK_OP_NEG, NULL, &r));
    NO("result", geist_vk_unary(graph, GEIST_VK_OP_NEG, x, NULL));
    NO("graph", geist_vk_binary(NULL, GEIST_VK_OP_ADD, x, x, &r));
    NO("a", geist_vk_binary(graph, GEIST_VK_OP_ADD, NULL, x, &r));
    NO("b", geist_vk_binary(graph, GEIST_VK_OP_SWIGLU, x, NULL, &r));
    NO("result", geist_vk_binary(graph, GEIST_VK_OP_ADD, x, x, NULL));
    NO("x", geist_vk_mul_mat(graph, x, NULL, &r));
    NO("x", geist_vk_mul_mat_id(graph, x, NULL, rows, &r));
    NO("ids", geist_vk_mul_mat_id(graph, x, x, NULL, &r));
    NO("positions", geist_vk_rope(graph, x, NULL, NULL, &r));
    NO("k", geist_vk_attention(graph, x, NULL, x, NULL, NULL, &r));
    NO("v", geist_vk_attention(graph, x, x, NULL, NULL, NULL, &r));
    NO("image", geist_vk_conv_2d(graph, x, NULL, NULL, &r));
    NO("rows", geist_vk_get_rows(graph, x, NULL, &r));
    NO("b", geist_vk_concat(graph, x, NULL, 0, &r));
    NO("graph", geist_vk_copy(NULL, x, x));
    NO("a", geist_vk_copy(graph, NULL, x));
    NO("destination", geist_vk_copy(graph, x, NULL));
    NO("graph", geist_vk_set_rows(NULL, x, rows, x));
    NO("a", geist_vk_set_rows(graph, NULL, rows, x));
    NO("rows", geist_vk_set_rows(graph, x, NULL, x));
    NO("destination", geist_vk_set_rows(graph, x, rows, NULL));
}

void test_null_pointers(void) {
    before();
    geist_vk_tensor_info info = {.struct_size = sizeof info};
    NO("count", geist_vk_device_count(NULL));
    NO("count", geist_vk_fallback_count(GEIST_VK_FALLBACK_OP, NULL));
    NO("info", geist_vk_device_get_info(0, NULL));
    NO("info", geist_vk_type_get_info(F32, NULL));
    NO("context", geist_vk_context_init(0, NULL, NULL));
    NO("context", geist_vk_synchronize(NULL));
    NO("context", geist_vk_buffer_init(NULL, 4, GEIST_VK_MEMORY_DEVICE, &no_buffer));
    NO("buffer", geist_vk_buffer_init(context, 4, GEIST_VK_MEMORY_DEVICE, NULL));
    NO("buffer", geist_vk_buffer_map(NULL, 0, 4, GEIST_VK_ACCESS_READ, &data));
    NO("data", geist_vk_buffer_map(buffer, 0, 4, GEIST_VK_ACCESS_READ, NULL));
    NO("buffer", geist_vk_buffer_unmap(NULL));
    NO("context", geist_vk_tensor_init(NULL, F32, SHAPE(1), &r));
    NO("shape", geist_vk_tensor_init(context, F32, 1, NULL, &r));
    NO("tensor", geist_vk_tensor_init(context, F32, SHAPE(1), NULL));
    NO("buffer", geist_vk_tensor_init_in(NULL, 0, F32, SHAPE(1), NULL, &r));
    NO("shape", geist_vk_tensor_init_in(buffer, 0, F32, 1, NULL, NULL, &r));
    NO("tensor", geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(1), NULL, NULL));
    NO("shape", geist_vk_tensor_init_placeholder(F32, 1, NULL, &r));
    NO("tensor", geist_vk_tensor_init_placeholder(F32, SHAPE(1), NULL));
    NO("tensor", geist_vk_tensor_get_info(NULL, &info));
    NO("info", geist_vk_tensor_get_info(x, NULL));
    NO("tensor", geist_vk_tensor_set(NULL, 0, 4, &info));
    NO("data", geist_vk_tensor_set(x, 0, 4, NULL));
    NO("tensor", geist_vk_tensor_get(NULL, 0, 4, &info));
    NO("data", geist_vk_tensor_get(x, 0, 4, NULL));
    check_null_in_graphs();
    geist_vk_context_free(NULL);
    geist_vk_buffer_free(NULL);
    geist_vk_tensor_free(NULL);
    geist_vk_graph_free(NULL);
    after();
}

void test_unknown_values(void) {
    before();
    uint64_t count;
    geist_vk_type_info info = {.struct_size = sizeof info};
    geist_vk_context_options options = {.struct_size = sizeof options, .strict = 2};
    geist_vk_rope_options rope = {.struct_size = sizeof rope, .mode = 1};
    INVALID(geist_vk_fallback_count(0, &count), "fallback is 0");
    INVALID(geist_vk_context_init(0, &options, &no_context), "strict is 2");
    INVALID(geist_vk_buffer_init(context, 4, 99, &no_buffer), "memory is 99");
    INVALID(geist_vk_buffer_map(buffer, 0, 4, 0, &data), "access is 0");
    INVALID(geist_vk_type_get_info(0, &info), "type is 0");
    INVALID(geist_vk_tensor_init(context, 999, SHAPE(1), &r), "type is 999");
    INVALID(geist_vk_tensor_init_in(buffer, 0, UINT32_MAX, SHAPE(1), NULL, &r), "type is 4294967295");
    INVALID(geist_vk_tensor_init_placeholder(0, SHAPE(1), &r), "type is 0");
    INVALID(geist_vk_cast(graph, x, 999, &r), "type is 999");
    INVALID(geist_vk_supports_op(context, NODE(.op = 0)), "op is 0");
    INVALID(geist_vk_graph_append(graph, NODE(.op = 9999), &r), "op is 9999");
    INVALID(geist_vk_graph_append(graph, &(geist_vk_node){.op = GEIST_VK_OP_NEG}, &r), "node->struct_size");
    INVALID(geist_vk_unary(graph, 9999, x, &r), "op is 9999");
    INVALID(geist_vk_unary(graph, GEIST_VK_OP_SCALE, x, &r), "op is SCALE");
    INVALID(geist_vk_binary(graph, GEIST_VK_OP_SILU, x, x, &r), "op is SILU");
    INVALID(geist_vk_rope(graph, x, rows, &rope, &r), "mode is 1");
    INVALID(geist_vk_scale(graph, x, 1, NAN, &r), "bias");
    INVALID(geist_vk_rms_norm(graph, x, -1, &r), "epsilon");
    INVALID(geist_vk_clamp(graph, x, 2, 1, &r), "min");
    after();
}

void test_ranges(void) {
    before();
    float values[8] = {0};
    INVALID(geist_vk_buffer_init(context, 0, GEIST_VK_MEMORY_DEVICE, &no_buffer), "size is 0");
    INVALID(geist_vk_buffer_map(buffer, 0, 0, GEIST_VK_ACCESS_READ, &data), "size is 0");
    INVALID(geist_vk_buffer_map(buffer, 60, 5, GEIST_VK_ACCESS_READ, &data), "offset 60 and size 5");
    INVALID(geist_vk_buffer_map(buffer, UINT64_MAX, 2, GEIST_VK_ACCESS_READ, &data), "offset");
    INVALID(geist_vk_tensor_init_in(buffer, 4, F32, SHAPE(16), NULL, &r), "offset 4");
    INVALID(geist_vk_tensor_init_in(buffer, UINT64_MAX - 3, F32, SHAPE(2), NULL, &r), "offset");
    INVALID(geist_vk_tensor_init_in(buffer, 2, F32, SHAPE(1), NULL, &r), "offset 2");
    INVALID(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(2), (uint64_t[]){64}, &r), "outside a buffer");
    INVALID(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(2), (uint64_t[]){6}, &r), "strides");

    // These lie inside the buffer, but not inside the tensor.
    INVALID(geist_vk_tensor_set(x, 4, 16, values), "offset 4 and size 16");
    INVALID(geist_vk_tensor_get(x, 17, 0, values), "offset 17");
    INVALID(geist_vk_tensor_set(x, 8, UINT64_MAX - 3, values), "size");
    INVALID(geist_vk_tensor_get(x, UINT64_MAX, 4, values), "offset");
    INVALID(geist_vk_slice(graph, x, 1, 1, 2, &r), "start 1 and length 2");
    INVALID(geist_vk_slice(graph, x, 0, UINT64_MAX, 2, &r), "start");
    INVALID(geist_vk_slice(graph, x, 4, 0, 1, &r), "dim is 4");
    INVALID(geist_vk_transpose(graph, x, 0, 4, &r), "dim_b is 4");
    INVALID(geist_vk_concat(graph, x, x, 4, &r), "dim is 4");
    INVALID(geist_vk_top_k(graph, x, 3, &r), "k is 3");

    geist_vk_tensor *turned, *folded;
    OK(geist_vk_transpose(graph, x, 0, 1, &turned));
    INVALID(geist_vk_copy(graph, turned, x), "destination overlaps a");
    geist_vk_node *square = NODE(.op = GEIST_VK_OP_MUL_MAT, .sources = {x, x}, .result = x);
    INVALID(geist_vk_graph_append(graph, square, &r), "result overlaps sources[0]");
    OK(geist_vk_tensor_init_in(buffer, 32, F32, SHAPE(2, 2), (uint64_t[]){4, 0}, &folded));
    INVALID(geist_vk_copy(graph, x, owned(folded)), "destination has strides");
    after();
}

void test_shapes(void) {
    before();
    geist_vk_tensor *three = zeros(F32, SHAPE(3)), *turned, *foreign;
    geist_vk_rope_options rope = {.struct_size = sizeof rope, .dims = 4};
    INVALID(geist_vk_tensor_init(context, GEIST_VK_TYPE_Q4_0, SHAPE(33), &r), "shape: a row of 33");
    INVALID(geist_vk_binary(graph, GEIST_VK_OP_ADD, x, three, &r), "b is f32[3]");
    INVALID(geist_vk_binary(graph, GEIST_VK_OP_SWIGLU, x, three, &r), "b is f32[3]");
    INVALID(geist_vk_unary(graph, GEIST_VK_OP_SWIGLU, three, &r), "a is f32[3]");
    INVALID(geist_vk_mul_mat(graph, x, three, &r), "x is f32[3]");
    INVALID(geist_vk_mul_mat(graph, zeros(F32, SHAPE(2, 2, 3)), x, &r), "weights = f32[2, 2, 3]");
    INVALID(geist_vk_mul_mat_id(graph, x, x, zeros(GEIST_VK_TYPE_I32, SHAPE(2, 3)), &r), "ids is i32[2, 3]");
    INVALID(geist_vk_soft_max(graph, x, three, 1, &r), "mask = f32[3]");
    INVALID(geist_vk_rope(graph, x, rows, NULL, &r), "positions is i32[2]");
    INVALID(geist_vk_rope(graph, x, rows, &rope, &r), "dims 4");
    INVALID(geist_vk_attention(graph, x, three, x, NULL, NULL, &r), "k is f32[3]");
    INVALID(geist_vk_attention(graph, x, x, three, NULL, NULL, &r), "v is f32[3]");
    INVALID(geist_vk_conv_2d(graph, three, x, NULL, &r), "kernel is f32[3]");
    INVALID(geist_vk_get_rows(graph, x, zeros(GEIST_VK_TYPE_I32, SHAPE(2, 3)), &r), "rows is i32[2, 3]");
    INVALID(geist_vk_concat(graph, x, three, 1, &r), "b is f32[3]");
    INVALID(geist_vk_copy(graph, three, x), "a = f32[3]");
    INVALID(geist_vk_copy(graph, x, zeros(F32, SHAPE(0))), "destination = f32[0]");
    INVALID(geist_vk_set_rows(graph, three, rows, x), "a = f32[3]");
    geist_vk_node *negation = NODE(.op = GEIST_VK_OP_NEG, .sources = {three}, .result = x);
    INVALID(geist_vk_graph_append(graph, negation, &r), "result is f32[2, 2]");
    INVALID(geist_vk_reshape(graph, x, SHAPE(5), &r), "shape [5]");
    OK(geist_vk_transpose(graph, x, 0, 1, &turned));
    INVALID(geist_vk_reshape(graph, turned, SHAPE(4), &r), "a is a view");
    INVALID(geist_vk_copy(graph, x, placeholder(F32, SHAPE(4))), "destination is a placeholder");
    INVALID(geist_vk_graph_keep(graph, placeholder(F32, SHAPE(4))), "tensor is a placeholder");

    geist_vk_graph *other;
    OK(geist_vk_graph_init(context, &other));
    OK(geist_vk_unary(other, GEIST_VK_OP_NEG, x, &foreign));
    INVALID(geist_vk_copy(graph, foreign, x), "a is a result of another graph");
    INVALID(geist_vk_graph_keep(graph, foreign), "tensor is a result of another graph");
    geist_vk_graph_free(other);
    after();
}

void test_limits(void) {
    before();
    NO_MEMORY(geist_vk_buffer_init(context, UINT64_MAX, GEIST_VK_MEMORY_DEVICE, &no_buffer));
    NO_MEMORY(geist_vk_tensor_init(context, F32, SHAPE(1ull << 42), &r));
    INVALID(geist_vk_tensor_init(context, F32, SHAPE(1, 1, 1, 1, 1), &r), "dims is 5");
    INVALID(geist_vk_tensor_init(context, F32, 0, (uint64_t[]){1}, &r), "dims is 0");
    INVALID(geist_vk_reshape(graph, x, UINT32_MAX, (uint64_t[]){4}, &r), "dims is 4294967295");
    INVALID(geist_vk_tensor_init(context, F32, SHAPE(1ull << 32, 1ull << 32), &r), "shape");
    INVALID(geist_vk_tensor_init_placeholder(F32, SHAPE(1ull << 62), &r), "shape");
    INVALID(geist_vk_tensor_init_in(buffer, 0, F32, SHAPE(3), (uint64_t[]){1ull << 63}, &r), "strides");
    INVALID(geist_vk_reshape(graph, x, SHAPE(4, (1ull << 62) + 1), &r), "shape");
    geist_vk_tensor *tall = placeholder(F32, SHAPE(1, 1ull << 40));
    INVALID(geist_vk_supports_op(context, NODE(.op = GEIST_VK_OP_MUL_MAT, .sources = {tall, tall})), "too large");

    geist_vk_graph *full;
    geist_vk_tensor *last = x;
    OK(geist_vk_graph_init(context, &full));
    for (int i = 0; i < GEIST_VK_MAX_NODES; i++) OK(geist_vk_unary(full, GEIST_VK_OP_NEG, last, &last));
    INVALID(geist_vk_unary(full, GEIST_VK_OP_NEG, last, &r), "graph has 65536 nodes");
    geist_vk_graph_free(full);
    after();
}

void test_other_device(void) {
    list_device_twice();
    before();

    geist_vk_context *second;
    geist_vk_buffer *elsewhere;
    geist_vk_tensor *y;
    OK(geist_vk_context_init(1, NULL, &second));
    OK(geist_vk_buffer_init(second, 16, GEIST_VK_MEMORY_DEVICE, &elsewhere));
    OK(geist_vk_tensor_init_in(elsewhere, 0, F32, SHAPE(2, 2), NULL, &y));
    INVALID(geist_vk_binary(graph, GEIST_VK_OP_ADD, x, owned(y), &r), "b: it is on device 1");
    INVALID(geist_vk_copy(graph, y, x), "a: it is on device 1");
    INVALID(geist_vk_copy(graph, x, y), "destination: it is on device 1");
    INVALID(geist_vk_reshape(graph, y, SHAPE(4), &r), "a: it is on device 1");
    INVALID(geist_vk_graph_keep(graph, y), "tensor: it is on device 1");
    geist_vk_node *negation = NODE(.op = GEIST_VK_OP_NEG, .sources = {y});
    INVALID(geist_vk_supports_op(context, negation), "sources[0]: it is on device 1");
    HOLDS(y, 0, 0, 0, 0);
    geist_vk_buffer_free(elsewhere);
    geist_vk_context_free(second);
    after();
}
