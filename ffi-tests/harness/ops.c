// Each op function on a case that can be worked by hand, so that a wrong shape or parameter word shows.
#include "harness.h"

static geist_vk_tensor *r;

static void check_rows(void) {
    geist_vk_tensor *x = floats(SHAPE(2, 2), FLOATS(3, 4, -1, 1)), *row = floats(SHAPE(2), FLOATS(10, 20));
    OK(geist_vk_unary(graph, GEIST_VK_OP_RELU, x, &r));
    GIVES(r, 3, 4, 0, 1);
    OK(geist_vk_unary(graph, GEIST_VK_OP_SUM_ROWS, x, &r));
    GIVES(r, 7, 0);
    OK(geist_vk_unary(graph, GEIST_VK_OP_MEAN, x, &r));
    GIVES(r, 3.5f, 0);
    OK(geist_vk_unary(graph, GEIST_VK_OP_SUM, x, &r));
    GIVES(r, 7);
    OK(geist_vk_unary(graph, GEIST_VK_OP_ARGMAX, x, &r));
    GIVES(r, 1, 1);
    OK(geist_vk_unary(graph, GEIST_VK_OP_REGLU, x, &r));
    GIVES(r, 12, 0);
    OK(geist_vk_binary(graph, GEIST_VK_OP_SUB, x, row, &r));
    GIVES(r, -7, -16, -11, -19);
    OK(geist_vk_binary(graph, GEIST_VK_OP_REGLU, floats(SHAPE(2), FLOATS(-1, 2)), row, &r));
    GIVES(r, 0, 40);
    OK(geist_vk_scale(graph, x, 2, 1, &r));
    GIVES(r, 7, 9, -1, 3);
    OK(geist_vk_clamp(graph, x, 0, 3.5f, &r));
    GIVES(r, 3, 3.5f, 0, 1);
    OK(geist_vk_norm(graph, x, 0.75f, &r));
    GIVES(r, -0.5f, 0.5f, -1 / sqrtf(1.75f), 1 / sqrtf(1.75f));
    OK(geist_vk_rms_norm(graph, x, 3.5f, &r));
    GIVES(r, 0.75f, 1, -1 / sqrtf(4.5f), 1 / sqrtf(4.5f));
    OK(geist_vk_soft_max(graph, x, floats(SHAPE(2, 2), FLOATS(0, 0, 0, -INFINITY)), logf(3), &r));
    GIVES(r, 0.25f, 0.75f, 1, 0);
    OK(geist_vk_top_k(graph, floats(SHAPE(3, 2), FLOATS(1, 9, 2, 7, 3, 4)), 1, &r));
    GIVES(r, 1, 0);
}

static void check_movement(void) {
    geist_vk_tensor *x = floats(SHAPE(2, 3), FLOATS(1, 2, 3, 4, 5, 6)), *rows = ints(SHAPE(2), INTS(2, 0));
    OK(geist_vk_get_rows(graph, x, rows, &r));
    GIVES(r, 5, 6, 1, 2);
    OK(geist_vk_concat(graph, x, floats(SHAPE(1, 3), FLOATS(7, 8, 9)), 0, &r));
    GIVES(r, 1, 2, 7, 3, 4, 8, 5, 6, 9);
    OK(geist_vk_concat(graph, x, floats(SHAPE(2), FLOATS(7, 8)), 1, &r));
    GIVES(r, 1, 2, 3, 4, 5, 6, 7, 8);

    OK(geist_vk_reshape(graph, x, SHAPE(3, 2), &r));
    OK(geist_vk_transpose(graph, r, 0, 1, &r));
    OK(geist_vk_slice(graph, r, 1, 1, 2, &r));
    OK(geist_vk_cast(graph, r, GEIST_VK_TYPE_F32, &r));
    GIVES(r, 2, 5, 3, 6);

    OK(geist_vk_cast(graph, floats(SHAPE(2), FLOATS(2049, 0.5f)), GEIST_VK_TYPE_BF16, &r));
    OK(geist_vk_cast(graph, r, GEIST_VK_TYPE_F32, &r));
    GIVES(r, 2048, 0.5f);

    OK(geist_vk_set_rows(graph, floats(SHAPE(2, 2), FLOATS(7, 8, 9, 10)), rows, x));
    GIVES(x, 9, 10, 3, 4, 7, 8);
}

static void check_products(void) {
    geist_vk_tensor *x = floats(SHAPE(2, 2), FLOATS(1, 0, 1, -1));
    OK(geist_vk_mul_mat(graph, floats(SHAPE(2, 3), FLOATS(1, 2, 3, 5, 8, 13)), x, &r));
    GIVES(r, 1, 3, 8, -1, -2, -5);

    geist_vk_tensor *experts = floats(SHAPE(2, 1, 3), FLOATS(1, 2, 3, 5, 8, 13));
    OK(geist_vk_reshape(graph, x, SHAPE(2, 1, 2), &r));
    OK(geist_vk_mul_mat_id(graph, experts, r, ints(SHAPE(2, 2), INTS(2, 0, 1, 2)), &r));
    GIVES(r, 8, 1, -2, -5);

    geist_vk_tensor *image = floats(SHAPE(3, 3), FLOATS(1, 2, 3, 4, 5, 6, 7, 8, 9));
    geist_vk_tensor *kernel = floats(SHAPE(2, 2), FLOATS(1, 0, 0, 10));
    OK(geist_vk_conv_2d(graph, kernel, image, NULL, &r));
    GIVES(r, 51, 62, 84, 95);
    geist_vk_conv_options options = {.struct_size = sizeof options, .stride = {2}, .padding = {1}, .dilation = {1, 2}};
    OK(geist_vk_conv_2d(graph, kernel, image, &options, &r));
    GIVES(r, 70, 92);
}

static void check_rope(void) {
    geist_vk_tensor *x = floats(SHAPE(4), FLOATS(1, 0, 0, 1)), *position = ints(SHAPE(1), INTS(2));
    OK(geist_vk_rope(graph, x, position, NULL, &r));
    GIVES(r, cosf(2), sinf(2), -sinf(0.02f), cosf(0.02f));

    geist_vk_rope_options options = {.struct_size = sizeof options, .mode = GEIST_VK_ROPE_NEOX, .freq_base = 4};
    options.freq_scale = 0.5f;
    options.attn_factor = 3;
    options.freq_factors = floats(SHAPE(2), FLOATS(1, 2));
    OK(geist_vk_rope(graph, x, position, &options, &r));
    GIVES(r, 3 * cosf(1), -3 * sinf(0.25f), 3 * sinf(1), 3 * cosf(0.25f));

    options = (geist_vk_rope_options){.struct_size = sizeof options, .first_dim = 2};
    OK(geist_vk_rope(graph, x, position, &options, &r));
    GIVES(r, 1, 0, -sinf(2), cosf(2));

    options = (geist_vk_rope_options){.struct_size = sizeof options, .mode = GEIST_VK_ROPE_SECTIONS};
    options.sections[0] = options.sections[1] = 1;
    OK(geist_vk_rope(graph, x, ints(SHAPE(4), INTS(1, 50, 0, 0)), &options, &r));
    GIVES(r, cosf(1), -sinf(0.5f), sinf(1), cosf(0.5f));
}

static geist_vk_tensor *halves(geist_vk_tensor *x) {
    OK(geist_vk_cast(graph, x, GEIST_VK_TYPE_F16, &x));
    return x;
}

// One query, whose products with the two keys are 2 and 0. The values show each key's weight.
static void check_attention(void) {
    geist_vk_tensor *q = floats(SHAPE(16), FLOATS(2)), *k = floats(SHAPE(16, 2), FLOATS(1));
    geist_vk_tensor *v = floats(SHAPE(16, 2), FLOATS([0] = 1, [17] = 1));
    OK(geist_vk_attention(graph, q, halves(k), halves(v), NULL, NULL, &r));
    OK(geist_vk_slice(graph, r, 0, 0, 2, &r));
    GIVES(r, expf(0.5f) / (expf(0.5f) + 1), 1 / (expf(0.5f) + 1));

    geist_vk_attention_options options = {.struct_size = sizeof options, .scale = 1, .soft_cap = 0.5f};
    options.sinks = floats(SHAPE(1), FLOATS(0));
    OK(geist_vk_attention(graph, q, halves(k), halves(v), halves(floats(SHAPE(2), FLOATS(0, 1))), &options, &r));
    OK(geist_vk_slice(graph, r, 0, 0, 2, &r));
    float first = expf(0.5f * tanhf(4)), total = first + expf(1) + 1;
    GIVES(r, first / total, expf(1) / total);
}

void test_ops(void) {
    start();
    check_rows();
    check_movement();
    check_products();
    check_rope();
    check_attention();
}
