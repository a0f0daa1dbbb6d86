"""Released hosts, with the commands that the docs give, in strict mode, and with proof that geist-vk did the work."""

import json
import re
import shutil
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from command import PROGRAMS, STRICT, assert_lists_only_us, graphs_computed, graphs_run, linked_copy, snapshot
from parrot import ANSWER, PHRASES, PROMPT

pytestmark = pytest.mark.released

# What keeps a run short and repeatable. None of it chooses a device.
BRIEFLY = ["--temp", "0", "-c", "256", "-no-cnv", "--no-display-prompt"]


@pytest.fixture(params=["run", "install"])
def on_geist_vk(request, command, program):
    """Runs a line of the host in a folder by one of the two ways, and gives its output."""

    def run(folder, *line, **switches):
        before = snapshot(folder)
        if request.param == "run":
            out, log = command.outputs("run", "--", *line, **STRICT, **switches)
            assert graphs_run(log) > 0
        else:
            command("install", folder)
            assert "geist-vk is installed" in command("doctor", folder)
            out, log = program.outputs(*line, GEIST_VK_VERBOSE="1", **STRICT, **switches)
            assert graphs_computed(log) > 0 and "geist-vk: no fallbacks" in log
            command("uninstall", folder)
        assert snapshot(folder) == before
        return out, log

    return run


def conda_copy(prefix, folder, name):
    """One program and the host's own libraries, with links to all the rest."""
    for part in "bin", "lib":
        (folder / part).mkdir(parents=True)
    shutil.copy(prefix / "bin" / name, folder / "bin")
    for path in (prefix / "lib").iterdir():
        if path.name.startswith(("libggml", "libllama", "libmtmd", "libwhisper")):
            shutil.copy(path, folder / "lib", follow_symlinks=False)
        else:
            (folder / "lib" / path.name).symlink_to(path)
    return folder / "bin" / name


@pytest.fixture
def plain(llama_package, tmp_path):
    """A copy of the plain build. Its run path is absolute, so the copy's libraries must be named."""
    folder = linked_copy(llama_package.with_name("plain") / "bin", tmp_path / "build" / "bin")
    return folder, {"LD_LIBRARY_PATH": folder}


def test_llama_from_a_plain_build(on_geist_vk, plain, small_model, tmp_path):
    folder, its_own = plain
    out, log = on_geist_vk(
        tmp_path, folder / "llama-completion", "-m", small_model, "-p", PROMPT, "-n", "7", *BRIEFLY, **its_own
    )
    assert out.strip().startswith(ANSWER)
    assert "Vulkan : GEIST_VK = " in log


def test_a_trained_model_in_a_plain_build(command, plain, model):
    folder, its_own = plain
    line = [folder / "llama-completion", "-m", model, "-p", "Paris is the capital of", "-n", "1", *BRIEFLY]
    out, log = command.outputs("run", "--", *line, **STRICT, **its_own)
    assert out.strip() == "France" and graphs_run(log) > 0


def test_llama_cpp_python(on_geist_vk, plain, llama_package, small_model, tmp_path):
    """The plain build's libraries are what pip would build for it."""
    folder, its_own = plain
    code = "import sys, llama_cpp; print(llama_cpp.Llama(sys.argv[1], n_gpu_layers=-1)(sys.argv[2], temperature=0))"
    switches = {"PYTHONPATH": llama_package, "LLAMA_CPP_LIB_PATH": folder} | its_own
    assert ANSWER in on_geist_vk(tmp_path, sys.executable, "-B", "-c", code, small_model, PROMPT, **switches)[0]


def test_a_hooked_llama_still_links_runs_and_lists_one_gpu(command, program, plain, library, llama_package, tmp_path):
    folder, its_own = plain
    assert "Route: hook" in command("install", tmp_path)
    line = [folder / "llama-completion", "--list-devices"]
    assert_lists_only_us(program(*line, GGML_BACKEND_PATH=library, **its_own))
    assert_lists_only_us(command("run", "--", *line, status=1, **its_own))

    headers = llama_package / "vendor/llama.cpp/ggml/include"
    program(
        "cc",
        PROGRAMS / "scale.c",
        "-I",
        headers,
        "-L",
        folder,
        "-lggml",
        "-lggml-base",
        "-o",
        tmp_path / "scale",
        **its_own,
    )
    assert program.outputs(tmp_path / "scale", "1", **its_own)[0] == "0 42\n"
    assert program.outputs(tmp_path / "scale", "1", GEIST_VK_OFF="1", **its_own)[0] == "no GPU\n"
    (folder / "libgeist_vk_hook.so").unlink()
    assert program(tmp_path / "scale", "1", **its_own) == "no GPU\n"


def test_conda_llama(on_geist_vk, released, small_model, tmp_path):
    llama = conda_copy(released / "llama-b9222", tmp_path, "llama-completion")
    assert (
        on_geist_vk(tmp_path, llama, "-m", small_model, "-p", PROMPT, "-n", "7", *BRIEFLY)[0].strip().startswith(ANSWER)
    )


def test_conda_llama_lists_the_gpu_once(command, program, released, library, tmp_path):
    line = [conda_copy(released / "llama-b9222", tmp_path, "llama-completion"), "--list-devices"]
    assert "Vulkan0" in (own := program(*line)) and "geist-vk" not in own
    assert_lists_only_us(program(*line, GGML_BACKEND_PATH=library))
    assert "Route: replace" in command("install", tmp_path)
    assert_lists_only_us(program(*line, GGML_BACKEND_PATH=library))


def test_conda_whisper_after_install(command, program, released, tmp_path):
    whisper = conda_copy(released / "whisper-1.8.3", tmp_path, "whisper-cli")
    assert "ggml 0.9.5" in command("install", tmp_path)
    (tmp_path / "silence.wav").touch()
    line = [whisper, "-m", released.with_name("models") / "whisper-tiny.bin", tmp_path / "silence.wav"]
    with program.popen(*line) as process:
        assert "using Vulkan0 backend" in process.communicate(timeout=120)[1]


def test_llama_server_answers_two_requests_at_once(command, released, small_model, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    tokens = 100
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        with opener.open(f"http://127.0.0.1:{port}/{path}", body and json.dumps(body).encode(), timeout=600) as reply:
            return json.load(reply)

    def is_up():
        with suppress(OSError):
            return ask("health")

    line = [
        released / "llama-b9222/bin/llama-server",
        "-m",
        small_model,
        "--port",
        str(port),
        "-c",
        "512",
        "--parallel",
        "2",
    ]
    with (
        (tmp_path / "log").open("w") as log,
        command.popen("run", "--", *line, options={"stderr": log}, **STRICT) as server,
    ):
        try:
            deadline = time.monotonic() + 600
            while not is_up():
                assert server.poll() is None and time.monotonic() < deadline, (tmp_path / "log").read_text()
                time.sleep(0.2)
            bodies = [{"prompt": phrase, "n_predict": tokens, "temperature": 0} for phrase in PHRASES]
            with ThreadPoolExecutor() as pool:
                replies = list(pool.map(ask, ["completion"] * 2, bodies))
        finally:
            server.terminate()
    assert [reply["content"] for reply in replies] == [phrase * (tokens // 5) for phrase in PHRASES]
    assert {reply["id_slot"] for reply in replies} == {0, 1}
    # Fewer graphs than tokens: the two shared their batches.
    assert server.returncode == 0 and tokens <= graphs_run((tmp_path / "log").read_text()) < 2 * tokens


def test_node_llama_cpp(on_geist_vk, released, small_model, tmp_path):
    project = linked_copy(released.with_name("node-llama-cpp"), tmp_path / "project")
    out, _ = on_geist_vk(project, "node", shutil.copy(PROGRAMS / "chat.mjs", project), small_model, PROMPT)
    answer, *devices = out.splitlines()
    assert answer.strip().startswith(ANSWER) and devices and all("(geist-vk " in device for device in devices)


@pytest.fixture
def venv(released, tmp_path):
    return linked_copy(released.with_name("wheels"), tmp_path / "venv")


def test_pywhispercpp(on_geist_vk, venv, models, samples):
    line = [venv / "bin/python", "-B", PROGRAMS / "transcribe.py", models / "whisper-tiny.bin", samples]
    assert "quick brown" in on_geist_vk(venv, *line)[0].lower()


def test_xllamacpp(on_geist_vk, venv, small_model):
    assert ANSWER in on_geist_vk(venv, venv / "bin/python", "-B", PROGRAMS / "complete.py", small_model, PROMPT)[0]


def test_ollama_before_0_30_is_told_to_update(command, released, library, program, tmp_path):
    ollama = linked_copy(released / "ollama-0.24/lib/ollama", tmp_path / "lib/ollama")
    for name in "install", "doctor":
        assert "update it to 0.30" in command(name, tmp_path, status=1)
    assert "update it to 0.30" in command("run", "--", released / "ollama-0.24/bin/ollama", "--help", status=1)
    # Its backends link to this copy of its ggml.
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); assert not ctypes.CDLL(sys.argv[2]).ggml_backend_score()"
    (refusal,) = program("python3", "-c", code, ollama / "libggml-base.so", library).splitlines()
    assert "Ollama 0.30" in refusal and not re.search(r"[{\[]|  ", refusal)
