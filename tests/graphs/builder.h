// What a test graph is written with.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "ggml.h"

using Tensor = ggml_tensor *;
using Shape = std::array<int64_t, 4>;

// Ways to build or store a graph that do not change its result. The CPU's reference uses none.
enum Variant : unsigned {
    USUAL = 0,
    DIRECT = 1,     // CONV_2D instead of IM2COL and MUL_MAT
    FLASH = 2,      // FLASH_ATTN_EXT instead of MUL_MAT and SOFT_MAX
    SCATTERED = 4,  // the inputs and the result start one element in, and have gaps along every dimension
};

// Uniform random values within `spread` of `mean`, times `growth` for each step along the last dimension.
struct Values {
    float spread = 1;
    float mean = 0;
    float growth = 1;
};

struct Leaf {
    Tensor tensor;
    Values values;
};

struct Builder {
    ggml_context * ctx;
    ggml_cgraph * graph;
    bool full_size;
    unsigned variant;
    // How many times the graph was built before.
    int call;
    ggml_context * leaf_ctx;
    std::vector<Leaf> & leaves;
    size_t next_leaf = 0;

    // An input or a weight. Building the graph again finds the same ones, in the same order.
    Tensor leaf(Shape shape, Values values = {}, ggml_type type = GGML_TYPE_F32) {
        if (next_leaf == leaves.size()) leaves.push_back({ggml_new_tensor(leaf_ctx, type, 4, shape.data()), values});
        return leaves[next_leaf++].tensor;
    }

    int64_t size(int64_t tiny, int64_t full) const { return full_size ? full : tiny; }
};

struct Case {
    std::string name;
    std::function<Tensor(Builder &)> build;
    std::vector<unsigned> variants;
    // The largest squared error, relative to the reference's square.
    double tolerance;
    // Whether each row must be within the tolerance, so that large rows cannot hide small ones.
    bool by_row = false;
};

// test-backend-ops allows one product this much.
constexpr double MODEL_TOLERANCE = 5e-4;

std::vector<Case> diffusion_cases();
std::vector<Case> speech_cases();
std::vector<Case> op_cases();
