// A Llama on geist-vk: its weights, its KV cache, and the graph that picks the next token.
#pragma once

#include <geist_vk.h>

#include <memory>
#include <numeric>

#include "gguf.hpp"

inline void check(geist_vk_status status) {
    if (status != GEIST_VK_OK) throw std::runtime_error(geist_vk_last_error());
}

// Every function that makes a handle has it as its last argument.
template <typename T, typename Function, typename... Arguments> T *make(Function function, Arguments... arguments) {
    T *handle;
    check(function(arguments..., &handle));
    return handle;
}

template <typename T> using Owned = std::unique_ptr<T, void (*)(T *)>;
using Tensor = geist_vk_tensor *;
using Shape = std::vector<uint64_t>;

class Model {
  public:
    // `capacity` is the most tokens that the cache holds.
    Model(Gguf &file, uint64_t capacity)
        : capacity(capacity), layers(file.count("llama.block_count")), heads(file.count("llama.attention.head_count")),
          kv_heads(file.count("llama.attention.head_count_kv")), head(file.count("llama.embedding_length") / heads),
          epsilon(file.number("llama.attention.layer_norm_rms_epsilon")), rope_base(file.number("llama.rope.freq_base")),
          context(make<geist_vk_context>(geist_vk_context_init, 0, nullptr), geist_vk_context_free), file_(file) {}

    Tensor zeros(geist_vk_type type, const Shape &shape) {
        const auto tensor = make<geist_vk_tensor>(geist_vk_tensor_init, context.get(), type, shape.size(), shape.data());
        return owned_.emplace_back(tensor, geist_vk_tensor_free).get();
    }

    // Goes to the device at its first use, as it is in the file.
    Tensor weight(const std::string &name) {
        Tensor &tensor = named_[name];
        if (!tensor) {
            const Gguf::Tensor &stored = file_.tensor(name + ".weight");
            geist_vk_type type;
            check(geist_vk_type_from_gguf(stored.type, &type));
            tensor = zeros(type, stored.shape);
            geist_vk_tensor_info info = {};
            info.struct_size = sizeof info;
            check(geist_vk_tensor_get_info(tensor, &info));
            check(geist_vk_tensor_set(tensor, 0, info.size, file_.data(stored, info.size).data()));
        }
        return tensor;
    }

    Tensor output_weight() { return weight(file_.has_tensor("output.weight") ? "output" : "token_embd"); }

    // A row for each token, with its heads side by side.
    Tensor cache(const std::string &name) {
        Tensor &tensor = named_[name];
        if (!tensor) tensor = zeros(GEIST_VK_TYPE_F16, {head * kv_heads, capacity});
        return tensor;
    }

    const uint64_t capacity, layers, heads, kv_heads, head;
    const float epsilon, rope_base;
    const Owned<geist_vk_context> context;

  private:
    Gguf &file_;
    std::vector<Owned<geist_vk_tensor>> owned_;
    std::map<std::string, Tensor> named_;
};

// The graph for a fixed number of tokens. All that changes between its runs is in three tensors, so each run is a replay.
class Step {
  public:
    Step(Model &model, uint64_t count)
        : model_(model), count_(count),
          graph_(make<geist_vk_graph>(geist_vk_graph_init, model.context.get()), geist_vk_graph_free),
          tokens_(model.zeros(GEIST_VK_TYPE_I32, {count})), positions_(model.zeros(GEIST_VK_TYPE_I32, {count})),
          mask_(model.zeros(GEIST_VK_TYPE_F16, {model.capacity, count})) {
        Tensor x = op(geist_vk_get_rows, model.weight("token_embd"), tokens_);
        for (uint64_t layer = 0; layer < model.layers; layer++) {
            const std::string name = "blk." + std::to_string(layer) + ".";
            x = op(geist_vk_binary, GEIST_VK_OP_ADD, attention(name, norm(name + "attn_norm", x)), x);
            x = op(geist_vk_binary, GEIST_VK_OP_ADD, feed_forward(name, norm(name + "ffn_norm", x)), x);
        }
        const Tensor last = norm("output_norm", op(geist_vk_slice, x, 1, count - 1, 1));
        next_ = op(geist_vk_unary, GEIST_VK_OP_ARGMAX, op(geist_vk_mul_mat, model.output_weight(), last));
        check(geist_vk_graph_keep(graph_.get(), next_));
        check(geist_vk_graph_compile(graph_.get()));
    }

    // Adds `tokens` to the cache from position `first` on, and gives the likeliest token after them.
    int32_t run(const std::vector<int32_t> &tokens, int32_t first) {
        constexpr uint16_t F16_MINUS_INFINITY = 0xFC00;
        std::vector<int32_t> positions(count_);
        std::iota(positions.begin(), positions.end(), first);
        std::vector<uint16_t> mask(model_.capacity * count_, F16_MINUS_INFINITY);
        for (uint64_t row = 0; row < count_; row++) std::fill_n(&mask[row * model_.capacity], positions[row] + 1, 0);
        set(tokens_, tokens);
        set(positions_, positions);
        set(mask_, mask);

        int32_t next;
        check(geist_vk_graph_compute(graph_.get()));
        check(geist_vk_tensor_get(next_, 0, sizeof next, &next));
        return next;
    }

  private:
    template <typename Function, typename... Arguments> Tensor op(Function function, Arguments... arguments) {
        return make<geist_vk_tensor>(function, graph_.get(), arguments...);
    }

    template <typename T> static void set(Tensor tensor, const std::vector<T> &values) {
        check(geist_vk_tensor_set(tensor, 0, values.size() * sizeof(T), values.data()));
    }

    Tensor reshape(Tensor x, const Shape &shape) { return op(geist_vk_reshape, x, shape.size(), shape.data()); }
    Tensor linear(const std::string &name, Tensor x) { return op(geist_vk_mul_mat, model_.weight(name), x); }

    Tensor norm(const std::string &name, Tensor x) {
        return op(geist_vk_binary, GEIST_VK_OP_MUL, op(geist_vk_rms_norm, x, model_.epsilon), model_.weight(name));
    }

    Tensor rotated(Tensor x, uint64_t heads) {
        geist_vk_rope_options options = {};
        options.struct_size = sizeof options;
        options.freq_base = model_.rope_base;
        return op(geist_vk_rope, reshape(x, {model_.head, heads, count_}), positions_, &options);
    }

    // Writes the new rows, and gives the whole cache as [head size, tokens, heads].
    Tensor cached(const std::string &name, Tensor rows) {
        const Tensor cache = model_.cache(name);
        check(geist_vk_set_rows(graph_.get(), reshape(rows, {model_.head * model_.kv_heads, count_}), positions_, cache));
        return op(geist_vk_transpose, reshape(cache, {model_.head, model_.kv_heads, model_.capacity}), 1, 2);
    }

    Tensor attention(const std::string &layer, Tensor x) {
        Tensor q = linear(layer + "attn_q", x), k = linear(layer + "attn_k", x), v = linear(layer + "attn_v", x);
        q = op(geist_vk_transpose, rotated(q, model_.heads), 1, 2);
        k = cached(layer + "keys", rotated(k, model_.kv_heads));
        v = cached(layer + "values", v);
        const Tensor mixed = op(geist_vk_attention, q, k, v, mask_, nullptr);
        return linear(layer + "attn_output", reshape(mixed, {model_.head * model_.heads, count_}));
    }

    Tensor feed_forward(const std::string &layer, Tensor x) {
        const Tensor gate = linear(layer + "ffn_gate", x), up = linear(layer + "ffn_up", x);
        return linear(layer + "ffn_down", op(geist_vk_binary, GEIST_VK_OP_SWIGLU, gate, up));
    }

    Model &model_;
    const uint64_t count_;
    const Owned<geist_vk_graph> graph_;
    const Tensor tokens_, positions_, mask_;
    Tensor next_;
};
