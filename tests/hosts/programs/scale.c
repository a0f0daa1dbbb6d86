// A small host that never searches for backends. It doubles a number on its first GPU, as often as it is told to,
// and prints each status and result. It goes on after a failure, as a server does.
//
// usage: scale TIMES [OP]    With OP, it only asks whether the op with that number past GGML_OP_COUNT is supported.
#include <stdio.h>
#include <stdlib.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-vulkan.h"

int main(int argc, char **argv) {
#ifdef CPU_BACKEND
    ggml_backend_load(CPU_BACKEND);
#endif
#ifdef ASKS_VULKAN
    ggml_backend_t first = ggml_backend_vk_init(0);
    ggml_backend_dev_t device = first ? ggml_backend_get_device(first) : NULL;
#else
    ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
#endif
    if (!device) device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
    if (!device) return puts("no GPU") < 0;

    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
    struct ggml_tensor *x = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1), *y = ggml_scale(context, x, 2);
    if (argc > 2) {
        y->op = GGML_OP_COUNT + atoi(argv[2]);
        return printf("supported: %d\n", ggml_backend_dev_supports_op(device, y)) < 0;
    }
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, y);
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    ggml_backend_alloc_ctx_tensors(context, backend);
    for (int time = 0; time < atoi(argv[1]); time++) {
        float value = 21;
        ggml_backend_tensor_set(x, &value, 0, sizeof value);
        int status = ggml_backend_graph_compute(backend, graph);
        ggml_backend_tensor_get(y, &value, 0, sizeof value);
        printf("%d %g\n", status, value);
    }
    return 0;
}
