// The version, the devices, the log, and structs of other versions.
#include "harness.h"

#include <stddef.h>

static void remember(geist_vk_log_level level, const char *message, void *user_data) {
    if (level == GEIST_VK_LOG_WARNING && strstr(message, "GEIST_VK_DISABLE")) ++*(int *)user_data;
}

// Programs have these compiled in, so none may ever change.
static void check_frozen_numbers(void) {
    CHECK(GEIST_VK_TYPE_F32 == 1 && GEIST_VK_TYPE_Q4_K == 18 && GEIST_VK_TYPE_Q2_0 == 36);
    CHECK(GEIST_VK_OP_MUL_MAT == 29 && GEIST_VK_OP_SIGMOID_BACK == 91 && GEIST_VK_OP_SWIGLU_CLAMP == 307);
    CHECK(GEIST_VK_ERROR_INVALID_ARGUMENT == 1 && GEIST_VK_ERROR_DEVICE_FAILED == 7);
    if (sizeof(void *) != 8) return;
    CHECK(offsetof(geist_vk_device_info, max_buffer_size) == 48 && offsetof(geist_vk_type_info, block_size) == 24);
    CHECK(offsetof(geist_vk_tensor_info, size) == 72 && offsetof(geist_vk_node, result) == 152);
    CHECK(offsetof(geist_vk_rope_options, sections) == 56 && offsetof(geist_vk_attention_options, sinks) == 16);
    CHECK(offsetof(geist_vk_conv_options, dilation) == 20 && offsetof(geist_vk_context_options, strict) == 4);
}

static void check_later_structs(void) {
    struct {
        geist_vk_context_options known;
        uint64_t later;
    } options = {{.struct_size = sizeof options}, 1};
    FAILS(geist_vk_context_init(0, &options.known, &context), GEIST_VK_ERROR_UNSUPPORTED, "options sets a field");
    options.later = 0;
    OK(geist_vk_context_init(0, &options.known, &context));

    struct {
        geist_vk_type_info known;
        uint64_t later;
    } info = {{.struct_size = sizeof info}, 7};
    OK(geist_vk_type_get_info(GEIST_VK_TYPE_Q4_K, &info.known));
    CHECK(info.later == 0 && info.known.struct_size == sizeof info && strcmp(info.known.name, "q4_K") == 0);
    CHECK(info.known.block_length == 256 && info.known.block_size == 144 && info.known.alignment == 2);

    info.known.struct_size = 0;
    INVALID(geist_vk_type_get_info(GEIST_VK_TYPE_F32, &info.known), "info->struct_size is 0");
    options.known.struct_size = UINT32_MAX;
    INVALID(geist_vk_context_init(0, &options.known, &context), "options->struct_size");
}

#ifdef _WIN32
#include <windows.h>

static int has_ggml(void) { return GetModuleHandleA("ggml-base.dll") != NULL; }
#else
static int has_ggml(void) {
    char line[4096];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps)) found |= strstr(line, "libggml") != NULL;
    fclose(maps);
    return found;
}
#endif

void test_library(void) {
    CHECK(geist_vk_version() == GEIST_VK_VERSION);
    CHECK(strcmp(geist_vk_last_error(), "") == 0);
    check_frozen_numbers();

    int warnings = 0;
    unsetenv("GEIST_VK_LOG");
    setenv("GEIST_VK_DISABLE", "nonsense", 1);
    OK(geist_vk_set_log_callback(remember, &warnings));
    uint32_t count = 0;
    OK(geist_vk_device_count(&count));
    OK(geist_vk_set_log_callback(NULL, NULL));
    CHECK(count > 0 && warnings == 1);

    geist_vk_device_info info = {.struct_size = sizeof info};
    OK(geist_vk_device_get_info(0, &info));
    CHECK(*info.name && *info.driver && info.pci_address && info.kind <= GEIST_VK_DEVICE_CPU);
    CHECK(info.memory_free > 0 && info.memory_free <= info.memory_total && info.max_buffer_size > 0);
    INVALID(geist_vk_device_get_info(count, &info), "device is");
    INVALID(geist_vk_context_init(count, NULL, &context), "device is");

    check_later_structs();
    CHECK(!has_ggml());
}

// CMakeLists.txt hides the drivers. Under Wine, a program cannot do that for itself.
void test_no_device(void) {
    uint32_t count = 7;
    FAILS(geist_vk_device_count(&count), GEIST_VK_ERROR_NO_DEVICE, "install");
    FAILS(geist_vk_context_init(0, NULL, &context), GEIST_VK_ERROR_NO_DEVICE, "install");
    CHECK(count == 0 && context == NULL);
}
