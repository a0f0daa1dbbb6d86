// Linked in front of ggml's objects, this makes a stand-in for ggmlR: one library whose ggml claims a known version,
// but has a fifth dimension before the strides.
#include <string.h>

#include "ggml.h"

size_t ggml_backend_reg_count(void) { return 0; }
size_t ggml_backend_dev_count(void) { return 0; }
size_t has_devices(void) { return ggml_backend_dev_count(); }

struct ggml_tensor *ggml_new_tensor_2d(struct ggml_context *context, enum ggml_type type, int64_t ne0, int64_t ne1) {
    struct ggml_tensor *tensor = ggml_new_tensor(context, type, 2, (int64_t[]){ne0, ne1});
    memmove(tensor->nb + 1, tensor->nb, 3 * sizeof *tensor->nb);
    tensor->nb[0] = 1;
    return tensor;
}
