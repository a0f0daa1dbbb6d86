// An engine's DLL that frees its objects in a static destructor, which Windows runs after the driver's.
// With PROGRAM defined, this is the program that uses it.
#ifdef PROGRAM
void start(void);
int main(void) { start(); }
#else
#include <geist_vk.h>

#include "check.h"

static geist_vk_context *context;
static geist_vk_graph *graph;
static geist_vk_tensor *x;

__declspec(dllexport) void start(void) {
    geist_vk_tensor *y;
    CHECK(geist_vk_context_init(0, NULL, &context) == GEIST_VK_OK);
    CHECK(geist_vk_graph_init(context, &graph) == GEIST_VK_OK);
    CHECK(geist_vk_tensor_init(context, GEIST_VK_TYPE_F32, 1, (uint64_t[]){1 << 20}, &x) == GEIST_VK_OK);
    CHECK(geist_vk_unary(graph, GEIST_VK_OP_RELU, x, &y) == GEIST_VK_OK && geist_vk_graph_keep(graph, y) == GEIST_VK_OK);
    CHECK(geist_vk_graph_compute(graph) == GEIST_VK_OK);
}

__attribute__((destructor)) static void stop(void) {
    fputs("destructor starts\n", stderr);
    fflush(stderr);
    CHECK(geist_vk_synchronize(context) == GEIST_VK_ERROR_DEVICE_FAILED);
    geist_vk_graph_free(graph);
    geist_vk_tensor_free(x);
    geist_vk_context_free(context);
    fprintf(stderr, "destructor ends: %s\n", geist_vk_last_error());
    fflush(stderr);
}
#endif
