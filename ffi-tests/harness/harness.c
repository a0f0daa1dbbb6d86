#include "harness.h"

enum { MAX_TENSORS = 256, MAX_VALUES = 64 };
#define TOLERANCE 1e-3f

geist_vk_context *context;
geist_vk_graph *graph;

static geist_vk_tensor *tensors[MAX_TENSORS];
static size_t tensor_count;

void check(const char *file, int line, int condition, const char *text) {
    if (condition) return;
    fprintf(stderr, "%s:%d: %s\n", file, line, text);
    _Exit(1);
}

void expect(const char *file, int line, geist_vk_status found, geist_vk_status wanted, const char *words) {
    const char *cause = strstr(geist_vk_last_error(), ": ");
    if (found == wanted && (found == GEIST_VK_OK || (cause && strstr(cause, words)))) return;
    fprintf(stderr, "%s:%d: status %u with \"%s\", where %u with \"%s\" was expected\n", file, line, (unsigned)found,
            found ? geist_vk_last_error() : "", (unsigned)wanted, words);
    _Exit(1);
}

void holds(const char *file, int line, const geist_vk_tensor *tensor, const float *values, size_t count) {
    geist_vk_tensor_info info = {.struct_size = sizeof info};
    geist_vk_param words[MAX_VALUES];
    expect(file, line, geist_vk_tensor_get_info(tensor, &info), GEIST_VK_OK, "");
    check(file, line, count <= MAX_VALUES && info.size == count * sizeof *words, "the size differs");
    expect(file, line, geist_vk_tensor_get(tensor, 0, info.size, words), GEIST_VK_OK, "");
    for (size_t i = 0; i < count; i++) {
        float found = info.type == GEIST_VK_TYPE_I32 ? (float)words[i].i : words[i].f;
        char text[128];
        snprintf(text, sizeof text, "element %zu is %g, not %g", i, found, values[i]);
        check(file, line, fabsf(found - values[i]) <= TOLERANCE, text);
    }
}

void gives(const char *file, int line, const geist_vk_tensor *tensor, const float *values, size_t count) {
    expect(file, line, geist_vk_graph_keep(graph, tensor), GEIST_VK_OK, "");
    expect(file, line, geist_vk_graph_compute(graph), GEIST_VK_OK, "");
    holds(file, line, tensor, values, count);
    geist_vk_graph_free(graph);
    OK(geist_vk_graph_init(context, &graph));
}

void start(void) {
    geist_vk_context_options options = {.struct_size = sizeof options, .strict = 1};
    OK(geist_vk_context_init(0, &options, &context));
    OK(geist_vk_graph_init(context, &graph));
}

void list_device_twice(void) {
    const char *chosen = getenv("GGML_VK_VISIBLE_DEVICES");
    char twice[32];
    snprintf(twice, sizeof twice, "%d,%d", chosen ? atoi(chosen) : 0, chosen ? atoi(chosen) : 0);
    setenv("GGML_VK_VISIBLE_DEVICES", twice, 1);
}

geist_vk_tensor *owned(geist_vk_tensor *tensor) {
    CHECK(tensor_count < MAX_TENSORS);
    return tensors[tensor_count++] = tensor;
}

geist_vk_tensor *zeros(geist_vk_type type, uint32_t dims, const uint64_t *shape) {
    geist_vk_tensor *tensor;
    OK(geist_vk_tensor_init(context, type, dims, shape, &tensor));
    return owned(tensor);
}

geist_vk_tensor *placeholder(geist_vk_type type, uint32_t dims, const uint64_t *shape) {
    geist_vk_tensor *tensor;
    OK(geist_vk_tensor_init_placeholder(type, dims, shape, &tensor));
    return owned(tensor);
}

geist_vk_tensor *floats(uint32_t dims, const uint64_t *shape, const float *values, size_t count) {
    geist_vk_tensor *tensor = zeros(GEIST_VK_TYPE_F32, dims, shape);
    OK(geist_vk_tensor_set(tensor, 0, count * sizeof *values, values));
    return tensor;
}

geist_vk_tensor *ints(uint32_t dims, const uint64_t *shape, const int32_t *values, size_t count) {
    geist_vk_tensor *tensor = zeros(GEIST_VK_TYPE_I32, dims, shape);
    OK(geist_vk_tensor_set(tensor, 0, count * sizeof *values, values));
    return tensor;
}

int main(int argc, char **argv) {
#define ROW(name) {#name, test_##name},
    static const struct {
        const char *name;
        void (*run)(void);
    } suites[] = {SUITES(ROW)};

    for (size_t i = 0; argc == 2 && i < COUNT(suites); i++) {
        if (strcmp(argv[1], suites[i].name) != 0) continue;
        suites[i].run();
        geist_vk_context_free(context);
        geist_vk_graph_free(graph);
        // Forgotten as well as freed, so that the leak checker sees what is left.
        for (; tensor_count > 0; tensors[tensor_count] = NULL) geist_vk_tensor_free(tensors[--tensor_count]);
        context = NULL;
        graph = NULL;
        return 0;
    }
    fprintf(stderr, "usage: harness SUITE\n");
    return 2;
}
