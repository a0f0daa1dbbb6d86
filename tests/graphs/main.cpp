// Compares ggml graphs on the first GPU with the CPU backend, or times them.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <regex>
#include <thread>

#include "runner.h"

namespace {

constexpr const char * USAGE =
    "usage: graphs check|time tiny|full GGML_FOLDER [PATTERN]\n"
    "Loads the backends in GGML_FOLDER and GGML_BACKEND_PATH, and runs the cases whose names contain PATTERN.\n";

std::string label(const Case & test, unsigned variant) {
    return test.name + (variant & DIRECT ? "+direct" : "") + (variant & FLASH ? "+flash" : "") +
           (variant & SCATTERED ? "+scattered" : "");
}

// The worst relative squared error of any run of `length` values. Infinite if a value is not finite.
double error_of(const std::vector<float> & got, const std::vector<float> & want, size_t length) {
    double worst = 0;
    for (size_t first = 0; first < want.size(); first += length) {
        double error = 0, size = 0;
        for (size_t i = first; i < first + length; i++) {
            error += std::pow(double(got[i]) - want[i], 2);
            size += std::pow(double(want[i]), 2);
        }
        if (!std::isfinite(error)) return INFINITY;
        if (error > 0) worst = std::max(worst, error / size);
    }
    return worst;
}

std::vector<float> reference(const Case & test, ggml_backend_t cpu, bool full_size) {
    Runner runner(test, cpu, full_size, USUAL);
    runner.compute();
    std::vector<float> want = runner.result();
    if (std::all_of(want.begin(), want.end(), [](float value) { return value == 0; })) {
        throw std::runtime_error("the reference is all zeros");
    }
    return want;
}

bool check(const Case & test, ggml_backend_t gpu, ggml_backend_t cpu, bool full_size) {
    const std::vector<float> want = reference(test, cpu, full_size);
    bool all_good = true;
    for (unsigned variant : test.variants) {
        Runner runner(test, gpu, full_size, variant);
        runner.compute();
        const double error = error_of(runner.result(), want, test.by_row ? runner.row_length() : want.size());
        const bool good = error <= test.tolerance;
        std::printf("%-4s %-36s error %.1e\n", good ? "ok" : "FAIL", label(test, variant).c_str(), error);
        all_good &= good;
    }
    return all_good;
}

// A GPU that was idle takes a moment to raise its clocks, and a decoder builds more kernels as its cache fills.
constexpr double WARM_UP_MS = 1500, TIMED_MS = 500;

// The milliseconds of each call in about `span_ms`, and of two at least. A call that stops to build kernels uses up no
// more of that time than a few of the fastest do.
std::vector<double> time_calls(Runner & runner, double span_ms) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    const auto charge = [&] { return std::min(times.back(), 4 * *std::min_element(times.begin(), times.end())); };
    for (double total = 0; total < span_ms || times.size() < 2; total += charge()) {
        const auto start = Clock::now();
        runner.compute();
        times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    }
    return times;
}

// False if a variant does not run. The others are still timed.
bool measure(const Case & test, ggml_backend_t gpu, bool full_size) {
    bool all_ran = true;
    for (unsigned variant : test.variants) {
        if (variant & SCATTERED) continue;
        try {
            Runner runner(test, gpu, full_size, variant);
            runner.compute();  // Also fills the weights.
            time_calls(runner, WARM_UP_MS);
            std::vector<double> times = time_calls(runner, TIMED_MS);
            std::sort(times.begin(), times.end());
            std::printf("%-32s %9.3f ms, median of %zu\n", label(test, variant).c_str(), times[times.size() / 2],
                        times.size());
        } catch (const std::runtime_error & error) {
            std::printf("FAIL %s: %s\n", label(test, variant).c_str(), error.what());
            all_ran = false;
        }
    }
    return all_ran;
}

ggml_backend_t start_cpu() {
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
    if (!cpu) return nullptr;
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    void * set_threads = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(
        cpu, std::clamp(std::thread::hardware_concurrency(), 1u, 16u));
    return cpu;
}

}  // namespace

int main(int count, char ** words) {
    const std::vector<std::string> args(words + 1, words + count);
    if (args.size() < 3 || args.size() > 4 || (args[0] != "check" && args[0] != "time") ||
        (args[1] != "tiny" && args[1] != "full")) {
        std::fputs(USAGE, stderr);
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    ggml_backend_load_all_from_path(args[2].c_str());
    const ggml_backend_ptr gpu(ggml_backend_init_by_name("Vulkan0", nullptr)), cpu(start_cpu());
    if (!gpu || !cpu) {
        std::fprintf(stderr, "there is no %s device\n", gpu ? "CPU" : "Vulkan0");
        return 1;
    }

    const std::regex pattern(args.size() > 3 ? args[3] : "");
    int ran = 0, failed = 0;
    for (const auto & cases : {op_cases(), speech_cases(), diffusion_cases()}) {
        for (const Case & test : cases) {
            if (!std::regex_search(test.name, pattern)) continue;
            ran++;
            try {
                const bool full_size = args[1] == "full";
                failed += !(args[0] == "time" ? measure(test, gpu.get(), full_size)
                                              : check(test, gpu.get(), cpu.get(), full_size));
            } catch (const std::runtime_error & error) {
                std::printf("FAIL %s: %s\n", test.name.c_str(), error.what());
                failed++;
            }
        }
    }
    std::printf("%d of %d cases failed\n", failed, ran);
    return failed > 0 || ran == 0;
}
