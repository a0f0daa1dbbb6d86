/* Loads geist-vk into a ggml that would not look for it. It stands in front of the functions by which hosts list
 * devices: `geist-vk run` preloads it, and `geist-vk install` names it in the host's ggml.
 *
 * It is apart from the library, and in C, because every process that `run` starts gets it, with or without a ggml.
 * build.rs compiles it into the command. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *symbol_in(const char *library, const char *name) {
    void *handle = *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = handle ? dlsym(handle, name) : NULL;
    if (handle) dlclose(handle);
    return symbol;
}

/* The function that `caller` would have reached without the hook. */
static void *original(const char *name, const void *caller) {
    void *found = dlsym(RTLD_NEXT, name);
    /* Python and Node keep their modules' symbols out of the global scope. */
    Dl_info info;
    if (!found && dladdr(caller, &info)) found = symbol_in(info.dli_fname, name);
    /* After a tail call the caller is unknown. */
    for (const struct link_map *map = _r_debug.r_map; map && !found; map = map->l_next) {
        if (symbol_in(map->l_name, "ggml_backend_load")) found = symbol_in(map->l_name, name);
    }
    return found;
}

/* `run` names the library. `install` puts it beside the hook. */
static const char *library_path(char path[PATH_MAX]) {
    const char *named = secure_getenv("GEIST_VK_LIBRARY");
    Dl_info info;
    if (named || !dladdr((void *)library_path, &info)) return named;
    const char *slash = strrchr(info.dli_fname, '/');
    snprintf(path, PATH_MAX, "%.*slibggml-vulkan-geist.so", slash ? (int)(slash + 1 - info.dli_fname) : 0, info.dli_fname);
    return path;
}

/* Loads the library whenever the list of devices has changed, since a later search brings back the backend that it
 * displaced. An empty list is left alone: that is how a host knows that it has yet to search. */
static void join(const void *caller) {
    static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static size_t seen;
    static int is_joining;
    size_t (*device_count)(void) = original("ggml_backend_dev_count", caller);
    void *(*load)(const char *) = original("ggml_backend_load", caller);
    if (!device_count || !load) return;

    pthread_mutex_lock(&lock);
    size_t count = is_joining ? 0 : device_count();
    if (count > 0 && count != seen) {
        char path[PATH_MAX];
        const char *library = library_path(path);
        is_joining = 1;
        if (library) load(library);
        seen = device_count();
        is_joining = 0;
    }
    pthread_mutex_unlock(&lock);
}

/* system/linux/mod.rs lists the same names. The functions that list backends are not among them: the library calls
 * those while it loads, and the list must not change under it. */
#define HOOK(Result, name, parameters, arguments)                  \
    Result name parameters {                                       \
        const void *caller = __builtin_return_address(0);          \
        Result(*function) parameters = original(#name, caller);    \
        join(caller);                                              \
        return function ? function arguments : 0;                  \
    }

HOOK(size_t, ggml_backend_dev_count, (void), ())
HOOK(void *, ggml_backend_dev_by_name, (const char *name), (name))
HOOK(void *, ggml_backend_dev_by_type, (int type), (type))

/* stable-diffusion.cpp asks its Vulkan backend directly. */
void *ggml_backend_vk_init(size_t device) {
    char path[PATH_MAX];
    const char *library = library_path(path);
    void *handle = library ? dlopen(library, RTLD_NOW) : NULL;
    void *(*init)(size_t) = handle ? dlsym(handle, "ggml_backend_vk_init") : NULL;
    void *backend = init ? init(device) : NULL;
    if (backend) return backend;
    init = original("ggml_backend_vk_init", __builtin_return_address(0));
    return init ? init(device) : NULL;
}
