// A ggml from the future: the real one, with one function replaced. It prints what the plug-in makes of it.
#include <dlfcn.h>
#include <stdio.h>

#ifdef LONGER_VTABLE
void *ggml_backend_buft_get_device(void **buffer_type) { return buffer_type[9]; }
#else
const char *ggml_version(void) { return "2.0.0"; }
#endif

void strange_host(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    int (*score)(void) = (int (*)(void))dlsym(library, "ggml_backend_score");
    void *(*init)(void) = (void *(*)(void))dlsym(library, "ggml_backend_init");
    int points = score();
    printf("score: %d, registry: %s\n", points, init() ? "yes" : "no");
    fflush(stdout);
}
