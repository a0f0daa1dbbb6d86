"""llama-cpp-python, where ggml's symbols are not in the process's global scope."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from quality import ANSWER, PROMPT, SECONDS_PER_RUN

# test-backend-ops allows one product this much normalised squared error.
MAX_ERROR = 5e-4


def test_python_gives_the_cpus_results(llama_bin, llama_package, library, env, model, tmp_path):
    switches = {"PYTHONPATH": str(llama_package), "LLAMA_CPP_LIB_PATH": str(llama_bin), "GEIST_VK_STRICT": "1"}

    def run(*backends):
        logits = tmp_path / f"{len(backends)}.npy"
        command = [sys.executable, Path(__file__).with_name("python_host.py"), model, PROMPT, logits, *backends]
        done = subprocess.run(
            command, env=env | switches, capture_output=True, text=True, errors="replace", timeout=SECONDS_PER_RUN
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout, np.load(logits).astype(np.float64), done.stderr

    want_text, want, _ = run(llama_bin / "libggml-cpu.so")
    text, got, log = run(llama_bin / "libggml-cpu.so", library)
    assert "Vulkan0 model buffer size" in log
    assert text == want_text and text.startswith(ANSWER)
    assert np.square(got - want).sum() / np.square(want).sum() < MAX_ERROR
