// Strict mode, the counts and the log, with shaders in which every tuned kernel fails to build.
#include "harness.h"

static void remember(geist_vk_log_level level, const char *message, void *user_data) {
    if (level == GEIST_VK_LOG_WARNING && strstr(message, "plain-kernel")) ++*(int *)user_data;
}

static uint64_t plain_kernels(void) {
    uint64_t count;
    OK(geist_vk_fallback_count(GEIST_VK_FALLBACK_PLAIN_KERNEL, &count));
    return count;
}

static geist_vk_tensor *product(geist_vk_graph *in) {
    geist_vk_tensor *y;
    OK(geist_vk_mul_mat(in, floats(SHAPE(256, 2), FLOATS(2, 3)), floats(SHAPE(256), FLOATS(10, 100)), &y));
    OK(geist_vk_graph_keep(in, y));
    return y;
}

// Makes the context that is not strict by its options, and returns what its product comes to.
static geist_vk_status compute_by_default(void) {
    geist_vk_context *lenient;
    geist_vk_graph *its_graph;
    OK(geist_vk_context_init(0, NULL, &lenient));
    OK(geist_vk_graph_init(lenient, &its_graph));
    geist_vk_tensor *y = product(its_graph);
    geist_vk_status status = geist_vk_graph_compute(its_graph);
    if (status == GEIST_VK_OK) HOLDS(y, 320, 0);
    geist_vk_graph_free(its_graph);
    geist_vk_context_free(lenient);
    return status;
}

static void break_tuned_kernels(const char *strict) {
    setenv("GEIST_VK_SHADER_DIR", BROKEN_SHADERS, 1);
    setenv("GEIST_VK_STRICT", strict, 1);
    unsetenv("GEIST_VK_DISABLE");
    unsetenv("GEIST_VK_LOG");
    start();
}

void test_fallbacks(void) {
    static int warnings;
    break_tuned_kernels("0");
    OK(geist_vk_set_log_callback(remember, &warnings));
    CHECK(plain_kernels() == 0);

    OK(compute_by_default());
    CHECK(plain_kernels() == 1 && warnings == 1);
}

void test_strict_option(void) {
    float value;
    break_tuned_kernels("0");
    geist_vk_tensor *y = product(graph);
    FAILS(geist_vk_graph_compute(graph), GEIST_VK_ERROR_FALLBACK, "plain-kernel");
    INVALID(geist_vk_tensor_get(y, 0, 4, &value), "no value");
    CHECK(plain_kernels() == 1);
    OK(compute_by_default());
}

void test_strict_variable(void) {
    break_tuned_kernels("1");
    FAILS(compute_by_default(), GEIST_VK_ERROR_FALLBACK, "plain-kernel");
}
