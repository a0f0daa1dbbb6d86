#include "runner.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace {

constexpr size_t MAX_NODES = 2048;
// What lies between scattered elements: a NaN in every float type, so that reading it shows too.
constexpr uint8_t GAP = 0xff;

void check(bool holds, const std::string & otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

ggml_context * new_context() {
    return ggml_init(
        {MAX_NODES * ggml_tensor_overhead() + ggml_graph_overhead_custom(MAX_NODES, false), nullptr, true});
}

void spread_out(Tensor t) {
    t->nb[0] *= 2;
    for (int dim = 1; dim < 4; dim++) t->nb[dim] = t->nb[dim - 1] * t->ne[dim - 1] + ggml_element_size(t);
}

// Where the n-th element lies, in bytes.
size_t offset_of(Tensor t, int64_t n) {
    size_t offset = 0;
    for (int dim = 0; dim < 4; n /= t->ne[dim++]) offset += n % t->ne[dim] * t->nb[dim];
    return offset;
}

std::vector<uint8_t> random_bytes(const Leaf & leaf, uint64_t seed) {
    Tensor t = leaf.tensor;
    const int64_t count = ggml_nelements(t), slab = count / t->ne[3];
    std::vector<float> values(count);
    float scale = leaf.values.spread;
    for (int64_t first = 0; first < count; first += slab, scale *= leaf.values.growth) {
        for (int64_t i = first; i < first + slab; i++) {
            seed = seed * 6364136223846793005u + 1442695040888963407u;  // Knuth's MMIX generator
            values[i] = leaf.values.mean + scale * (float(seed >> 40) / (1 << 23) - 1);
        }
    }
    std::vector<uint8_t> bytes(ggml_row_size(t->type, count));
    if (t->type == GGML_TYPE_I32) {
        std::vector<int32_t> whole(values.begin(), values.end());
        std::memcpy(bytes.data(), whole.data(), bytes.size());
    } else {
        ggml_quantize_chunk(t->type, values.data(), bytes.data(), 0, ggml_nrows(t), t->ne[0], nullptr);
    }
    return bytes;
}

std::vector<uint8_t> scatter(Tensor t, const std::vector<uint8_t> & packed) {
    const size_t size = ggml_element_size(t);
    std::vector<uint8_t> bytes(ggml_nbytes(t), GAP);
    for (int64_t i = 0; i < ggml_nelements(t); i++) std::memcpy(&bytes[offset_of(t, i)], &packed[i * size], size);
    return bytes;
}

std::vector<uint8_t> gather(Tensor t, const std::vector<uint8_t> & bytes) {
    const size_t size = ggml_element_size(t);
    std::vector<uint8_t> packed(ggml_nelements(t) * size);
    for (int64_t i = 0; i < ggml_nelements(t); i++) std::memcpy(&packed[i * size], &bytes[offset_of(t, i)], size);
    check(scatter(t, packed) == bytes, "wrote between the elements of the result");
    return packed;
}

}  // namespace

Runner::Runner(const Case & test, ggml_backend_t backend, bool full_size, unsigned variant)
    : test(test),
      backend(backend),
      full_size(full_size),
      variant(variant),
      leaf_ctx(new_context()),
      ctx(new_context()),
      allocator(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend))) {}

void Runner::place_leaves() {
    const bool scattered = variant & SCATTERED;
    std::vector<Tensor> tensors;
    for (const Leaf & leaf : leaves) tensors.push_back(leaf.tensor);
    if (scattered) tensors.push_back(output);

    ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend);
    std::vector<size_t> offsets;
    size_t end = 0;
    for (Tensor t : tensors) {
        if (scattered) spread_out(t);
        offsets.push_back(GGML_PAD(end, ggml_backend_buft_get_alignment(type)) +
                          (scattered ? ggml_element_size(t) : 0));
        end = offsets.back() + ggml_backend_buft_get_alloc_size(type, t);
    }
    buffer.reset(ggml_backend_buft_alloc_buffer(type, end));
    check(buffer != nullptr, "no memory for the weights");
    ggml_backend_buffer_clear(buffer.get(), GAP);
    for (size_t i = 0; i < tensors.size(); i++) {
        void * address = static_cast<char *>(ggml_backend_buffer_get_base(buffer.get())) + offsets[i];
        check(ggml_backend_tensor_alloc(buffer.get(), tensors[i], address) == GGML_STATUS_SUCCESS,
              "cannot place a tensor");
    }
    for (size_t i = 0; i < leaves.size(); i++) {
        std::vector<uint8_t> bytes = random_bytes(leaves[i], (i + 1) * 0x9e3779b97f4a7c15u);
        if (scattered) bytes = scatter(tensors[i], bytes);
        ggml_backend_tensor_set(tensors[i], bytes.data(), 0, bytes.size());
    }
}

void Runner::compute() {
    ggml_reset(ctx.get());
    ggml_cgraph * graph = ggml_new_graph_custom(ctx.get(), MAX_NODES, false);
    Builder builder{ctx.get(), graph, full_size, variant, calls, leaf_ctx.get(), leaves};
    output = test.build(builder);
    ggml_set_output(output);
    ggml_build_forward_expand(graph, output);
    if (calls++ == 0) {
        place_leaves();
        for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
            Tensor node = ggml_graph_node(graph, i);
            check(ggml_backend_supports_op(backend, node), std::string("declined ") + ggml_op_desc(node));
        }
    }
    check(ggml_gallocr_alloc_graph(allocator.get(), graph), "no memory for the graph");
    check(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS, "the graph failed");
}

std::vector<float> Runner::result() const {
    std::vector<uint8_t> bytes(ggml_nbytes(output));
    ggml_backend_tensor_get(output, bytes.data(), 0, bytes.size());
    if (variant & SCATTERED) bytes = gather(output, bytes);
    std::vector<float> values(ggml_nelements(output));
    if (output->type == GGML_TYPE_F32) std::memcpy(values.data(), bytes.data(), bytes.size());
    else ggml_get_type_traits(output->type)->to_float(bytes.data(), values.data(), values.size());
    return values;
}
