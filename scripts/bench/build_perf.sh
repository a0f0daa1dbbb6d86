#!/usr/bin/env bash
# Builds the copy of test-backend-ops that perf.py drives: the same perf cases, set up quickly and timed briefly.
#
# usage: build_perf.sh LLAMA_SOURCE LLAMA_BIN OUTPUT        OUTPUT runs from the folder that holds bin/
set -euo pipefail
[ $# = 3 ] || { sed -n 's/^# usage/usage/p' "$0" >&2 && exit 2; }

# Dropping the other modes' cases saves most of the compile time.
sed -e '/^static void init_tensor_uniform(/,/^}/ {
          s/nels = ggml_nelements(tensor);/nels = std::min<size_t>(ggml_nelements(tensor), turns::PERIOD);/
          s/static const size_t n_threads = .*/const size_t n_threads = 1;/
          s/ggml_quantize_chunk(/turns::quantise(/
          /GGML_TYPE_I64/,$! s/ggml_backend_tensor_set(/turns::fill(/
        }' \
  -e '/^    bool eval_perf(/,/^    }/ {
          s/ggml_backend_buffer_ptr buf_weights(/if (turns::list(ctx.get(), op_flops(out), current_op_name, vars())) return true; &/
          s/for (int i = 1; i < n_runs; i++)/n_runs = turns::wait(backend, gf, out, n_runs); if (false)/
          s/total_runs += n_runs;/& turns::record(end_time - start_time, n_runs);/
          s/while (total_time_us < 1000\*1000)/while (turns::again(total_time_us))/
          s/output_printer->print_test_result(result);//
        }' \
  -e '/^static .* make_test_cases_eval() {/,/^}/c static std::vector<std::unique_ptr<test_case>> make_test_cases_eval() { return {}; }' \
  -e '/ test_cases = make_test_cases(mode, params_filter, test_file_path);/a turns::serve(backend, test_cases.size(), [&](size_t i, ggml_backend_t b) { test_cases[i]->eval_perf(b, nullptr, nullptr); });' \
  "$1/tests/test-backend-ops.cpp" |
  "${CXX:-c++}" -std=c++17 -O1 -DNDEBUG -DGGML_BACKEND_DL -DGGML_SHARED -I"$1/ggml/include" \
    -include "$(dirname "$0")/perf_turns.h" -x c++ - -L"$2" -lggml -lggml-base -pthread -s \
    -Wl,-rpath,"\$ORIGIN/bin" -o "$3"
