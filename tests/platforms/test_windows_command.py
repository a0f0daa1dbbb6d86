"""The command from the Windows archive, on node-llama-cpp's Windows build, under Wine."""

import hashlib
import json
import shutil
import subprocess

import pytest

from archives import RAN
from wine import BINS, copy_host, windows, wine


def contents(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}


@pytest.fixture(scope="session")
def geist_vk(prefix):
    return lambda *arguments, **options: wine(prefix / "bin/geist-vk.exe", *arguments, **options)


@pytest.fixture(scope="session")
def model(given):
    return windows(given("--model"))


@pytest.fixture(scope="session")
def cpus_tokens(given, programs, model, tmp_path_factory):
    bins = copy_host(given("--host") / BINS, tmp_path_factory.mktemp("cpu") / "bins")
    (bins / "ggml-vulkan.dll").unlink()
    tokens = wine(shutil.copy(programs / "complete.exe", bins), model, cwd=bins).stdout
    assert tokens.startswith(" Paris")
    return tokens


@pytest.fixture
def ollama(given, programs, tmp_path):
    """Ollama's layout, in which the Vulkan backend is named and so has to be replaced."""
    top = tmp_path / "Programs/Ollama"
    folder = copy_host(given("--host") / BINS, top / "lib/ollama")
    (folder / "vulkan").mkdir()
    (folder / "ggml-vulkan.dll").rename(folder / "vulkan/ggml-vulkan.dll")
    shutil.copy(programs / "ggml_user.exe", folder)
    return top


def test_install_gives_the_cpus_tokens_and_uninstall_leaves_no_trace(geist_vk, project, model, cpus_tokens):
    before = contents(project)
    undo = geist_vk("install", windows(project)).stdout.splitlines()[-1]
    assert undo == f'To undo this: geist-vk uninstall "{windows(project)}"'
    assert json.loads(geist_vk("doctor", "--json", windows(project)).stdout)["hosts"][0]["installed"]

    done = wine(project / BINS / "complete.exe", model, GEIST_VK_VERBOSE=1)
    assert done.stdout == cpus_tokens
    assert "offloaded 31/31 layers" in done.stderr
    assert "graphs computed: 6" in done.stderr and "geist-vk: no fallbacks" in done.stderr

    geist_vk("uninstall", windows(project))
    assert contents(project) == before


def test_run_changes_no_file(geist_vk, project, model, cpus_tokens):
    before = contents(project)
    done = geist_vk("run", "--", "complete", model, cwd=project / BINS)
    assert done.stdout == cpus_tokens
    assert RAN.search(done.stderr)
    assert contents(project) == before


def test_run_starts_scripts_and_passes_on_their_whole_status(geist_vk, prefix, tmp_path):
    (tmp_path / "fail.cmd").write_text("@exit 1234\r\n")
    (tmp_path / "outer.cmd").write_text("@geist-vk run -- fail\r\n@echo %errorlevel%\r\n@exit 0\r\n")
    done = wine("cmd", "/c", "outer.cmd", cwd=tmp_path, WINEPATH=windows(prefix / "bin"))
    assert done.stdout.strip() == "1234"
    assert "no graph ran on geist-vk (the program ended with status 1234)" in done.stderr


def test_run_fails_a_program_that_gives_no_work(geist_vk):
    assert "geist-vk install" in geist_vk("run", "--", "cmd", "/c", "exit", status=1).stderr


@pytest.mark.parametrize("steps", [["install"], ["install", "install"], ["install", "uninstall"]], ids="+".join)
def test_a_dll_in_use_gives_way(geist_vk, prefix, ollama, steps):
    before, folder = contents(ollama), ollama / "lib/ollama"
    backend = folder / "vulkan/ggml-vulkan.dll"
    for step in steps[:-1]:
        geist_vk(step, windows(ollama))

    line = ["wine", "ggml_user.exe", r"vulkan\ggml-vulkan.dll", "hold"]
    with subprocess.Popen(line, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "loaded\n"
        wine("cmd", "/c", "del", windows(backend), status=None)
        assert backend.exists(), "a DLL in use must resist, as on Windows"
        geist_vk(steps[-1], windows(ollama))
        assert holder.communicate()[0] == "passed\n"

    if steps[-1] == "install":
        assert backend.read_bytes() == (prefix / "bin/geist_vk.dll").read_bytes()
        geist_vk("uninstall", windows(ollama))
    assert contents(ollama) == before


def test_folders_are_taken_as_powershell_passes_them(geist_vk, project):
    # PowerShell 5 turns the closing backslash of a quoted folder into a quote, and leaves a tilde as it is.
    assert "Would write" in geist_vk("install", "--dry-run", windows(project) + '"').stdout
    assert r"C:\users" in geist_vk("install", r"~\missing", status=1).stderr


def test_doctor_finds_ollama_in_its_usual_place(geist_vk, prefix, ollama, tmp_path):
    # Wine sets this variable anew for the first process.
    (tmp_path / "doctor.cmd").write_text(f"@set LOCALAPPDATA={windows(tmp_path)}\r\n@geist-vk doctor --json\r\n")
    report = json.loads(wine("cmd", "/c", "doctor.cmd", cwd=tmp_path, WINEPATH=windows(prefix / "bin")).stdout)
    assert [host["folder"] for host in report["hosts"]] == [windows(ollama / "lib/ollama")]
    assert report["problems"] == 0


def test_without_a_driver_the_advice_is_for_windows(geist_vk):
    report = geist_vk("doctor", status=1, VK_DRIVER_FILES="none.json").stdout
    assert "graphics driver from AMD, Intel or NVIDIA" in report and "Debian" not in report


def test_bench_agrees_with_the_hosts_backend(geist_vk, project, given):
    model = shutil.copy(given("--model"), project / "模型.gguf")
    table = geist_vk("bench", windows(project), windows(model)).stdout
    assert "| Speed-up |" in table and "On geist-vk: no fallbacks" in table and "Agreement" in table


def test_selftest_passes(geist_vk):
    # The whole of it takes minutes on a software driver, and runs on Linux.
    assert "q4_K" in geist_vk("selftest", "q4_K").stdout


def test_the_cache_is_among_the_users_local_files(geist_vk):
    assert r"\AppData\Local\geist-vk" in geist_vk("cache", GEIST_VK_CACHE_DIR="").stdout
