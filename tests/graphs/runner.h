// Runs one case on one backend, with no scheduler: a node that the backend declines is an error.
#pragma once

#include "builder.h"
#include "ggml-cpp.h"

class Runner {
  public:
    // Every runner of a case gets the same values. Each method throws std::runtime_error when it fails.
    Runner(const Case & test, ggml_backend_t backend, bool full_size, unsigned variant);

    // Builds, allocates and computes the graph anew, as stable-diffusion.cpp and whisper.cpp do for every call.
    void compute();

    std::vector<float> result() const;
    int64_t row_length() const { return output->ne[0]; }

  private:
    void place_leaves();

    const Case & test;
    ggml_backend_t backend;
    bool full_size;
    unsigned variant;
    int calls = 0;
    ggml_context_ptr leaf_ctx, ctx;
    std::vector<Leaf> leaves;
    ggml_backend_buffer_ptr buffer;
    ggml_gallocr_ptr allocator;
    Tensor output = nullptr;
};
