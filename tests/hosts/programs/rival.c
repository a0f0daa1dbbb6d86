// Stands for another GPU backend, called NAME. It has a device for each text in DESCRIPTIONS, and computes nothing.
#include "ggml-backend-impl.h"

static const char *descriptions[] = {DESCRIPTIONS};
static const char *names[] = {NAME "0", NAME "1"};
enum { COUNT = sizeof descriptions / sizeof *descriptions };
static struct ggml_backend_device devices[COUNT];

static const char *name(ggml_backend_dev_t device) { return names[device - devices]; }
static const char *description(ggml_backend_dev_t device) { return descriptions[device - devices]; }
static void memory(ggml_backend_dev_t device, size_t *free, size_t *total) { *free = *total = 1 << 30; }
static enum ggml_backend_dev_type type(ggml_backend_dev_t device) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

static void properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *out) {
    *out = (struct ggml_backend_dev_props){.name = name(device), .description = description(device), .type = type(device)};
}

static const char *registry_name(ggml_backend_reg_t registry) { return NAME; }
static size_t count(ggml_backend_reg_t registry) { return COUNT; }

static ggml_backend_dev_t device(ggml_backend_reg_t registry, size_t index) {
    devices[index] = (struct ggml_backend_device){{name, description, memory, type, properties}, registry};
    return &devices[index];
}

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {GGML_BACKEND_API_VERSION, {registry_name, count, device}};
    return &registry;
}
