"""conda-forge's binaries, whose ggml is older and laid out differently."""

import re
import subprocess
import wave

import pytest

import parrot
from quality import GLANCE, TOLERANCE, Host

pytestmark = pytest.mark.released

SPEECH = "The quick brown fox is in the garden. Today the weather is very cold. Please open the window."


@pytest.fixture(scope="module")
def b9222(released, env):
    """This build links to the upstream backend, which must stand aside."""
    return Host(released / "llama-b9222" / "bin", env | {"GGML_DISABLE_VULKAN": "1"})


def test_llama_b9222_gives_the_cpus_results(b9222, library, model):
    device = b9222.using("Vulkan0", GGML_BACKEND_PATH=str(library))
    assert device.answer(model, GLANCE) == b9222.answer(model, GLANCE)
    assert device.perplexity(model, GLANCE) == pytest.approx(b9222.perplexity(model, GLANCE), rel=TOLERANCE)


def test_preloading_replaces_the_backend_of_llama_b9222(released, env, library, small_model):
    device = Host(released / "llama-b9222" / "bin", env).using("Vulkan0", LD_PRELOAD=str(library))
    assert "ggml_vulkan:" not in device.run("llama-completion", "--list-devices", "-v").stderr
    line = ("--prompt", parrot.PROMPT, "-n", "4", "--temp", "0", "-no-cnv")
    assert parrot.ANSWER in device.run_model("llama-completion", small_model, *line).stdout


def repeated(speech, times):
    path = speech.with_stem(f"speech-{times}")
    with wave.open(str(speech)) as once, wave.open(str(path), "wb") as whole:
        whole.setparams(once.getparams())
        whole.writeframes(once.readframes(once.getnframes()) * times)
    return path


@pytest.fixture(scope="module")
def transcribe(released, models, env, long_form, tmp_path_factory):
    speech = tmp_path_factory.mktemp("whisper") / "speech.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", speech, SPEECH], check=True)
    # The encoder always works on 30 seconds unless it is told that 7.7 are enough.
    options = ["--model", models / "whisper-tiny.bin", "--audio-ctx", "0" if long_form else "384"]
    options += ["--no-timestamps", "--no-fallback", "--beam-size", "1", "--best-of", "1", "--threads", "1"]
    # The CPU's flash attention sums in f16. Over the whole window that changes words, so it is no reference there.
    options += ["--no-flash-attn"] if long_form else []

    def run(processors, **switches):
        host = Host(released / "whisper-1.8.3" / "bin", env | switches)
        # The whole window is mostly silence, in which a fragment is misheard: there each processor gets all the speech.
        audio = repeated(speech, processors) if long_form else speech
        return host.run("whisper-cli", *options, "--file", audio, "--processors", str(processors))

    return run


@pytest.mark.parametrize("processors", [1, 4])
def test_whisper_transcribes_as_the_cpu_does(transcribe, library, processors):
    want = transcribe(processors).stdout
    assert "quick brown" in want.lower()
    got = transcribe(processors, GGML_BACKEND_PATH=str(library), GEIST_VK_STRICT="1")
    assert re.search(r"device \d: Vulkan0", got.stderr) and "using Vulkan0 backend" in got.stderr
    assert got.stdout == want
