// The API from C++: handles in smart pointers, and statuses as exceptions.
#include <geist_vk.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

void check(geist_vk_status status) {
    if (status != GEIST_VK_OK) throw std::runtime_error(geist_vk_last_error());
}

struct Free {
    void operator()(geist_vk_context *context) const { geist_vk_context_free(context); }
    void operator()(geist_vk_tensor *tensor) const { geist_vk_tensor_free(tensor); }
    void operator()(geist_vk_graph *graph) const { geist_vk_graph_free(graph); }
};

// Calls an _init function, whose last argument receives the handle.
template <typename Handle, typename Init, typename... Arguments>
std::unique_ptr<Handle, Free> make(Init init, Arguments... arguments) {
    Handle *handle = nullptr;
    check(init(arguments..., &handle));
    return std::unique_ptr<Handle, Free>(handle);
}

std::vector<float> squares(std::vector<float> values) {
    const uint64_t length = values.size(), size = length * sizeof(float);
    auto context = make<geist_vk_context>(geist_vk_context_init, 0u, nullptr);
    auto x = make<geist_vk_tensor>(geist_vk_tensor_init, context.get(), GEIST_VK_TYPE_F32, 1u, &length);
    auto graph = make<geist_vk_graph>(geist_vk_graph_init, context.get());

    geist_vk_tensor *y = nullptr;
    check(geist_vk_unary(graph.get(), GEIST_VK_OP_SQR, x.get(), &y));
    check(geist_vk_graph_keep(graph.get(), y));

    check(geist_vk_tensor_set(x.get(), 0, size, values.data()));
    check(geist_vk_graph_compute(graph.get()));
    check(geist_vk_tensor_get(y, 0, size, values.data()));
    return values;
}

} // namespace

int main() try {
    if (squares({1, -2, 3}) != std::vector<float>{1, 4, 9}) throw std::runtime_error("the squares are wrong");
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
