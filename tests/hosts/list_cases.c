// Preloaded into test-backend-ops, this lists its cases without running one: every op is refused,
// and "declined" goes before the cases that a backend really refuses. Unlike the program's own
// `support` mode, that covers the cases made of several ops, which test fusion.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>

bool ggml_backend_supports_op(void *backend, const void *op) {
    static bool (*real)(void *, const void *);
    if (!real) real = (bool (*)(void *, const void *))dlsym(RTLD_NEXT, __func__);
    if (!real(backend, op)) fputs("declined", stdout);
    return false;
}
