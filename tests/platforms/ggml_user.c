// Uses geist-vk through a ggml that MSVC built, from a program that mingw built: three C runtimes in one process.
//
// usage: ggml_user.exe LIBRARY CASE
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <string.h>
#include <windows.h>

#include "check.h"

enum { WINDOW = 4096, THREADS = 2, ROUNDS = 20, WIDTH = 256, ROWS = 8 };

static const char *library;

static ggml_backend_dev_t load(void) {
    ggml_backend_reg_t registry = ggml_backend_load(library);
    CHECK(registry && ggml_backend_reg_dev_count(registry) > 0);
    return ggml_backend_reg_dev_get(registry, 0);
}

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

// Writes 1 to 4 bytes at the first offsets of a window, at steps through it and at its very end.
static void check_small_writes(struct ggml_tensor *tensor, size_t start, size_t size) {
    unsigned char wanted[WINDOW], found[WINDOW];
    memset(wanted, 0xAA, size);
    ggml_backend_tensor_memset(tensor, 0xAA, start, size);
    for (size_t offset = 0; offset < size; offset++) {
        if (offset > 17 && offset % 257 != 0 && offset < size - 4) continue;
        for (size_t count = 1; count <= 4 && offset + count <= size; count++) {
            for (size_t i = 0; i < count; i++) wanted[offset + i] = rand();
            ggml_backend_tensor_set(tensor, wanted + offset, start + offset, count);
            ggml_backend_tensor_get(tensor, found, start + offset, count);
            CHECK(memcmp(found, wanted + offset, count) == 0);
        }
    }
    ggml_backend_tensor_get(tensor, found, start, size);
    CHECK(memcmp(found, wanted, size) == 0);
}

// False if the device refuses a buffer of that size.
static bool check_buffer(ggml_backend_t backend, size_t size) {
    struct ggml_context *context = new_context();
    struct ggml_tensor *tensor = ggml_new_tensor_1d(context, GGML_TYPE_F32, size / sizeof(float));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(backend, size);
    if (buffer) {
        size_t window = size < WINDOW ? size : WINDOW;
        CHECK(ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer)) == GGML_STATUS_SUCCESS);
        check_small_writes(tensor, 0, window);
        check_small_writes(tensor, size - window, window);
        ggml_backend_buffer_free(buffer);
    }
    ggml_free(context);
    return buffer;
}

// The pattern of the R package ggmlR.
static void allocations(void) {
    ggml_backend_t backend = ggml_backend_dev_init(load(), NULL);
    for (size_t size = 1 << 10; size <= 512 << 20; size *= 2) CHECK(check_buffer(backend, size));
    CHECK(check_buffer(backend, 195952688));
    CHECK(check_buffer(backend, 1038094336));
    ggml_backend_free(backend);
}

// For a device whose buffers end at 2 GiB, as on AMD's driver.
static void buffer_limit(void) {
    ggml_backend_t backend = ggml_backend_dev_init(load(), NULL);
    CHECK(ggml_backend_get_max_size(backend) < 2ull << 30);
    CHECK(!check_buffer(backend, (2ull << 30) + WINDOW));
    CHECK(check_buffer(backend, WINDOW));
    ggml_backend_free(backend);
}

// Makes and frees every kind of object that passes between ggml and the backend.
static DWORD WINAPI compute(void *device) {
    float weights[ROWS][WIDTH], sums[ROWS];
    for (int round = 0; round < ROUNDS; round++) {
        ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
        ggml_backend_event_t event = ggml_backend_event_new(device);
        ggml_backend_buffer_t pinned =
            ggml_backend_buft_alloc_buffer(ggml_backend_dev_host_buffer_type(device), WIDTH * sizeof(float));
        struct ggml_context *context = new_context();
        struct ggml_tensor *w = ggml_new_tensor_2d(context, GGML_TYPE_F32, WIDTH, ROWS);
        struct ggml_tensor *x = ggml_new_tensor_1d(context, GGML_TYPE_F32, WIDTH), *y = ggml_mul_mat(context, w, x);
        struct ggml_cgraph *graph = ggml_new_graph(context);
        ggml_build_forward_expand(graph, y);
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
        CHECK(event && pinned && buffer);

        // Small whole numbers, which differ between threads, so every sum is exact.
        float *input = ggml_backend_buffer_get_base(pinned), factor = GetCurrentThreadId() / 4 % 16 + round;
        for (int i = 0; i < WIDTH; i++) input[i] = factor;
        for (int i = 0; i < ROWS * WIDTH; i++) weights[i / WIDTH][i % WIDTH] = i / WIDTH;
        ggml_backend_tensor_set(w, weights, 0, sizeof weights);
        ggml_backend_tensor_set_async(backend, x, input, 0, ggml_nbytes(x));
        CHECK(ggml_backend_graph_compute_async(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_event_record(event, backend);
        ggml_backend_event_synchronize(event);
        ggml_backend_tensor_get(y, sums, 0, sizeof sums);
        for (int row = 0; row < ROWS; row++) CHECK(sums[row] == factor * row * WIDTH);

        ggml_backend_buffer_free(buffer);
        ggml_backend_buffer_free(pinned);
        ggml_backend_event_free(event);
        ggml_backend_free(backend);
        ggml_free(context);
    }
    return 0;
}

static void threads(void) {
    ggml_backend_dev_t device = load();
    HANDLE handles[THREADS];
    for (int i = 0; i < THREADS; i++) handles[i] = CreateThread(NULL, 0, compute, device, 0, NULL);
    CHECK(WaitForMultipleObjects(THREADS, handles, TRUE, INFINITE) == WAIT_OBJECT_0);
}

// Only the imports of the ggml.dll that calls tell which base is the host's.
static void second_ggml(void) {
    CHECK(CopyFileA("ggml-base.dll", "another-ggml.dll", FALSE) && LoadLibraryA("another-ggml.dll"));
    compute(load());
}

static void unload(void) {
    ggml_backend_dev_t device = load();
    ggml_backend_unload(ggml_backend_dev_backend_reg(device));
    CHECK(GetModuleHandleA(library));
    compute(device);
}

// Has the library open until its input ends, and then calls it.
static void hold(void) {
    ggml_backend_dev_t device = load();
    puts("loaded");
    fflush(stdout);
    getchar();
    CHECK(strcmp(ggml_backend_dev_name(device), "Vulkan0") == 0);
}

int main(int argc, char **argv) {
#define ROW(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {ROW(allocations), ROW(buffer_limit), ROW(threads), ROW(second_ggml), ROW(unload), ROW(hold)};

    CHECK(argc == 3);
    library = argv[1];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[2], cases[i].name) != 0) continue;
        cases[i].run();
        puts("passed");
        return 0;
    }
    return 2;
}
