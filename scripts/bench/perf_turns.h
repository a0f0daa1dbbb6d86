// What build_perf.sh adds to test-backend-ops, so that perf.py can set many cases up at once and then time them in turn.
//
// The program first prints `case INDEX BYTES FLOPS OP PARAMS` for each case that the device accepts, then `listed`.
// It answers `prepare INDEX` with `ready INDEX`, and then `time INDEX` or `wake INDEX` with `done INDEX MICROSECONDS`.
// A case that fails says `done INDEX inf` at once.
#pragma once

#include "ggml-backend.h"
#include "ggml.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <future>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace turns {

// Quantising is slow, so a tensor repeats this many random values: a prime number of the largest blocks.
constexpr size_t PERIOD = 509 * 256;
constexpr size_t PERIODS_PER_UPLOAD = 64;
constexpr int64_t CASE_US = 80000;
// A GPU that has been idle runs several times slower at first, so `wake` times for this long.
constexpr int64_t WAKE_US = 700000;
constexpr int64_t GRAPH_US = 20000;
// Enough runs for a graph's fixed costs not to hide the op's.
constexpr int PROBE_RUNS = 64;

struct Turn {
    size_t index = 0;
    std::promise<void> go;
    double best_us = INFINITY;
    int64_t budget_us = CASE_US;
    int graphs = 0;
};

// Null while the cases are only being listed.
static thread_local Turn * turn;
static size_t listing;

static void fill(ggml_tensor * tensor, const void * period, size_t, size_t size) {
    const size_t total = ggml_row_size(tensor->type, ggml_nelements(tensor));
    std::vector<char> data(std::min(total, size * PERIODS_PER_UPLOAD));
    for (size_t at = 0; at < data.size(); at += size) {
        memcpy(&data[at], period, std::min(size, data.size() - at));
    }
    for (size_t at = 0; at < total; at += data.size()) {
        ggml_backend_tensor_set(tensor, data.data(), at, std::min(data.size(), total - at));
    }
}

// ggml takes many seconds to build the search tables of the codebook types. Any bits with a sane scale are a valid block.
static void quantise(ggml_type type, const float * from, void * to, int64_t start, int64_t blocks, int64_t len, const float * weights) {
    if (strncmp(ggml_type_name(type), "iq", 2) != 0 || ggml_type_name(type)[2] == '4') {
        ggml_quantize_chunk(type, from, to, start, blocks, len, weights);
        return;
    }
    const size_t size = ggml_type_size(type), scale_top = type == GGML_TYPE_IQ1_M ? size - 1 : 1;
    const uint8_t small_exponent = 0x10;
    std::mt19937 random(start);
    uint8_t * bytes = static_cast<uint8_t *>(to) + start / len * size;
    for (size_t i = 0; i < blocks * size; i++) {
        bytes[i] = i % size == scale_top ? small_exponent : random();
    }
}

static bool list(ggml_context * context, uint64_t flops, const std::string & op, const std::string & params) {
    if (turn) {
        return false;
    }
    size_t bytes = 0;
    for (ggml_tensor * t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        bytes += t->view_src ? 0 : ggml_nbytes(t);
    }
    printf("case %zu %zu %llu %s %s\n", listing, bytes, (unsigned long long) flops, op.c_str(), params.c_str());
    return true;
}

// Waits for this case's turn, then repeats `op` in the graph up to `most` times, while it stays short. Returns how often.
static int wait(ggml_backend_t backend, ggml_cgraph * graph, ggml_tensor * op, int most) {
    printf("ready %zu\n", turn->index);
    turn->go.get_future().wait();
    // This run pays for taking the GPU over from the other process.
    ggml_backend_graph_compute(backend, graph);
    int runs = 1;
    for (int64_t limit : { std::min(most, PROBE_RUNS), most }) {
        const int64_t start = ggml_time_us();
        ggml_backend_graph_compute(backend, graph);
        const int64_t took = ggml_time_us() - start + 1;
        for (const int64_t fit = std::min(limit, runs * GRAPH_US / took); runs < fit; runs++) {
            ggml_graph_add_node(graph, op);
        }
        if (took > GRAPH_US) {
            break;
        }
    }
    return runs;
}

// The fastest graph counts: so short a run is too short to average the first one's costs away.
static void record(int64_t us, int runs) {
    turn->best_us = std::min(turn->best_us, double(us) / runs);
    turn->graphs++;
}

static bool again(int64_t spent_us) {
    return spent_us < turn->budget_us || (turn->graphs < 2 && spent_us < 4 * CASE_US);
}

static void serve(ggml_backend_t first, size_t count, const std::function<void(size_t, ggml_backend_t)> & run) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    for (listing = 0; listing < count; listing++) {
        run(listing, first);
    }
    printf("listed\n");
    std::vector<Turn> all(count);
    std::string verb;
    for (size_t index; std::cin >> verb >> index;) {
        if (verb != "prepare") {
            all.at(index).budget_us = verb == "wake" ? WAKE_US : CASE_US;
            all.at(index).go.set_value();
            continue;
        }
        std::thread([&, index] {
            turn = &all.at(index);
            turn->index = index;
            if (ggml_backend_t backend = ggml_backend_dev_init(ggml_backend_get_device(first), nullptr)) {
                run(index, backend);
                ggml_backend_free(backend);
            }
            printf("done %zu %f\n", index, turn->best_us);
        }).detach();
    }
    std::_Exit(0);
}

} // namespace turns
