// What the suites share. Each suite runs in a process of its own, which the first failed check ends.
#ifndef HARNESS_H
#define HARNESS_H

#include <geist_vk.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define setenv(name, value, overwrite) _putenv_s(name, value)
#define unsetenv(name) _putenv_s(name, "")
#endif

#define HERE __FILE__, __LINE__
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The two arguments `dims` and `shape`.
#define SHAPE(...) COUNT(((uint64_t[]){__VA_ARGS__})), (uint64_t[]){__VA_ARGS__}
// A pointer and a count.
#define FLOATS(...) (float[]){__VA_ARGS__}, COUNT(((float[]){__VA_ARGS__}))
#define INTS(...) (int32_t[]){__VA_ARGS__}, COUNT(((int32_t[]){__VA_ARGS__}))
#define NODE(...) (&(geist_vk_node){.struct_size = sizeof(geist_vk_node), __VA_ARGS__})

#define CHECK(condition) check(HERE, (condition), #condition)
#define OK(call) expect(HERE, (call), GEIST_VK_OK, "")
// The message must hold `words`, after the function's name.
#define FAILS(call, status, words) expect(HERE, (call), (status), (words))
#define INVALID(call, words) FAILS(call, GEIST_VK_ERROR_INVALID_ARGUMENT, words)
#define NO_MEMORY(call) FAILS(call, GEIST_VK_ERROR_OUT_OF_MEMORY, "size")
// An f32 or i32 tensor holds these values.
#define HOLDS(tensor, ...) holds(HERE, (tensor), FLOATS(__VA_ARGS__))
// The same after keeping the tensor and computing `graph`, which is then replaced by an empty one.
#define GIVES(tensor, ...) gives(HERE, (tensor), FLOATS(__VA_ARGS__))

void check(const char *file, int line, int condition, const char *text);
void expect(const char *file, int line, geist_vk_status found, geist_vk_status wanted, const char *words);
void holds(const char *file, int line, const geist_vk_tensor *tensor, const float *values, size_t count);
void gives(const char *file, int line, const geist_vk_tensor *tensor, const float *values, size_t count);

// Made by `start`, and freed after the suite, as is every tensor from the functions below.
extern geist_vk_context *context;
extern geist_vk_graph *graph;

void start(void);
// Comes before `start`.
void list_device_twice(void);
geist_vk_tensor *owned(geist_vk_tensor *tensor);
geist_vk_tensor *zeros(geist_vk_type type, uint32_t dims, const uint64_t *shape);
geist_vk_tensor *placeholder(geist_vk_type type, uint32_t dims, const uint64_t *shape);
geist_vk_tensor *floats(uint32_t dims, const uint64_t *shape, const float *values, size_t count);
geist_vk_tensor *ints(uint32_t dims, const uint64_t *shape, const int32_t *values, size_t count);

#define SUITES(X)                                                                                                      \
    X(library) X(no_device) X(buffers) X(tensors) X(graphs) X(ops) X(lifetimes) X(threads) X(fallbacks)                \
    X(strict_option) X(strict_variable) X(null_pointers) X(unknown_values) X(ranges) X(shapes) X(limits)               \
    X(other_device) X(engine) X(host_memory) X(no_host_memory) X(copies)
#define DECLARE(name) void test_##name(void);
SUITES(DECLARE)

#endif
