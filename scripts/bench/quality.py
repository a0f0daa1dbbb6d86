#!/usr/bin/env python3
"""Check that SmolLM2 writes sensible text on a backend, and that its perplexity is within 1% of the CPU's.

usage: quality.py libgeist_vk.so smollm2-f16.gguf [smollm2-q8_0.gguf ...] [--quantize q8_0,q4_k_m] [--short]

The backend runs under GEIST_VK_STRICT=1, with flash attention on and off. This needs no network and no pytest.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOLERANCE = 0.01
PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
ANSWER = "The capital of France is Paris"
SECONDS_PER_RUN = 3600


@dataclass(frozen=True)
class Form:
    """How much is computed. Perplexity scores 248 tokens of text.txt for each chunk, unless `window` is changed."""

    chunks: int
    new_tokens: int
    # With a stride, llama.cpp widens this context to 256 and scores nearly all of it, rather than half.
    window: Sequence[str] = ("-c", "128", "-b", "128", "--ppl-stride", "248")


# Enough for weights of floats.
GLANCE = Form(chunks=1, new_tokens=7, window=("-c", "48", "-b", "48"))
# With quantised weights the CPU rounds activations to 8 bits, which alone moves one chunk's perplexity by 1%.
SHORT = Form(chunks=2, new_tokens=7)
LONG = Form(chunks=3, new_tokens=48)


@dataclass(frozen=True)
class Host:
    """A folder of llama.cpp's programs, and the environment and options that choose where they compute."""

    folder: Path
    env: Mapping[str, str] = field(repr=False)
    options: Sequence[str] = ("--device", "none")

    def using(self, devices: str, *options: str, **env: str) -> "Host":
        """Every layer on `devices`, under strict mode. llama.cpp refuses to start if one of them is missing."""
        strict = {**self.env, "GEIST_VK_STRICT": "1", **env}
        return replace(self, env=strict, options=(*options, "--device", devices, "--gpu-layers", "99"))

    def run(self, program: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [self.folder / program, *arguments],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            text=True,
            timeout=SECONDS_PER_RUN,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{program} ended with status {done.returncode}:\n{(done.stdout + done.stderr)[-6000:]}")
        return done

    def run_model(self, program: str, model: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self.run(program, "--model", model, "--no-warmup", "--fit", "off", *self.options, *arguments)

    def answer(self, model: Path, form: Form, flash: str = "on") -> str:
        arguments = ("--prompt", PROMPT, "-n", str(form.new_tokens), "--temp", "0", "-c", "256", "-fa", flash)
        return self.run_model("llama-completion", model, *arguments, "-no-cnv", "--no-display-prompt").stdout.strip()

    def perplexity(self, model: Path, form: Form, flash: str = "on") -> float:
        window = (*form.window, "--chunks", str(form.chunks))
        done = self.run_model("llama-perplexity", model, "-f", str(HERE / "text.txt"), "-fa", flash, *window)
        found = re.search(rf"\[{form.chunks}\]([^,]+),", done.stdout)
        if not found:
            raise RuntimeError(f"llama-perplexity gave no estimate:\n{done.stderr[-6000:]}")
        return float(found[1])


def check(cpu: Host, device: Host, model: Path, form: Form, flash: str) -> bool:
    text = device.answer(model, form, flash)
    want, got = cpu.perplexity(model, form, flash), device.perplexity(model, form, flash)
    good = text.startswith(ANSWER) and abs(got / want - 1) <= TOLERANCE
    figures = f"perplexity {got:.4f}, CPU {want:.4f} ({got / want - 1:+.2%})"
    print(f"{'ok  ' if good else 'FAIL'} {model.stem:16} flash {flash:3} {figures} {text!r}", flush=True)
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--quantize", type=lambda text: text.split(","), default=[], help="types to make of the first")
    parser.add_argument("--short", action="store_true", help="compute less, for a software driver")
    parser.add_argument("--bin", type=Path, default=HERE / "bin", help="folder with llama.cpp's programs")
    args = parser.parse_args()
    cpu = Host(args.bin.resolve(), {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"})
    device = cpu.using("Vulkan0", GGML_BACKEND_PATH=str(args.library.resolve()))
    form = SHORT if args.short else LONG
    models = [model.resolve() for model in args.models]
    with tempfile.TemporaryDirectory() as folder:
        for kind in args.quantize:
            models.append(Path(folder, f"smollm2-{kind}.gguf"))
            cpu.run("llama-quantize", models[0], models[-1], kind)
        verdicts = [check(cpu, device, model, form, flash) for model in models for flash in ("on", "off")]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"quality.py: {error}")
