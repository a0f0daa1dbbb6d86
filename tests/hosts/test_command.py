"""The geist-vk command, on copies of real hosts and on small imitations."""

import os
import shutil
import subprocess

import pytest

from quality import Host

ORIGINALS = "geist-vk-originals"
BACKEND = "libggml-vulkan.so.0.12.0"


@pytest.fixture
def command(library, env):
    def run(*arguments, status=0, **switches):
        line = [library.with_name("geist-vk"), *arguments]
        done = subprocess.run(line, env=env | switches, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def snapshot(folder):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {path.relative_to(folder): content(path) for path in folder.rglob("*")}


def shared_object(path, code, *needed):
    soname = path.name.removesuffix(".12.0")
    line = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname},--no-as-needed", "-o", path, *needed, "-xc", "-"]
    subprocess.run(line, input=code, text=True, check=True)


def imitation(folder, version="0.12.0", linked=True):
    """Libraries that are named and linked as a host's are. Loading one would end the process."""
    folder.mkdir(exist_ok=True)
    trap = "__attribute__((constructor)) static void trap(void) { __builtin_trap(); }"
    base = f'void ggml_backend_buffer_init(void) {{}} const char *ggml_version(void) {{ return "{version}"; }}'
    shared_object(folder / "libggml-base.so", base + trap)
    if linked:
        shared_object(folder / BACKEND, trap)
        (folder / "libggml-vulkan.so.0").symlink_to(BACKEND)
    shared_object(folder / "libggml.so", trap, *([folder / BACKEND] if linked else []))
    return folder


@pytest.fixture
def host(tmp_path):
    return imitation(tmp_path / "a host")


def test_devices_are_listed(command):
    assert "Vulkan0: " in command("devices")


def test_the_doctor_finds_nothing_wrong(command, llama_bin):
    report = command("doctor", llama_bin)
    assert "ggml 1.0.0" in report and "searches for backends" in report and "Vulkan0 gives the right results" in report


@pytest.mark.parametrize(
    ("switches", "cure"),
    [
        ({"VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}, "install your GPU's Vulkan driver"),
        ({"GGML_VK_VISIBLE_DEVICES": "99"}, "left out by GGML_VK_VISIBLE_DEVICES: add 0"),
    ],
)
def test_a_missing_device_comes_with_its_cure(command, switches, cure):
    assert cure in command("doctor", status=1, **switches)
    assert "Vulkan0" not in command("devices", status=1, **switches)


def test_the_doctor_sees_wrong_results(command, tmp_path):
    (tmp_path / "basic").mkdir()
    (tmp_path / "basic" / "unary.comp").write_text("void main() {}\n")
    report = command("doctor", status=1, GEIST_VK_SHADER_DIR=str(tmp_path), GEIST_VK_DISABLE="fusion")
    assert "element 0 of a 1-column product" in report


def test_a_linked_backend_is_replaced_and_restored(command, host, library, tmp_path):
    before = snapshot(host)
    (tmp_path / "package-cache").hardlink_to(host / BACKEND)
    original = (host / BACKEND).read_bytes()
    assert "Route: replace" in command("install", host)
    assert "Updated" in command("install", host)
    assert (host / "libggml-vulkan.so.0").read_bytes() == library.read_bytes()
    assert (host / ORIGINALS / BACKEND).read_bytes() == (tmp_path / "package-cache").read_bytes() == original
    assert "geist-vk is installed" in command("doctor", host)
    assert "Restored" in command("uninstall", host)
    assert "not installed" in command("uninstall", host)
    assert snapshot(host) == before


@pytest.mark.parametrize("install_again", [False, True])
def test_updating_the_host_loses_neither_backend(command, host, install_again):
    old = (host / BACKEND).read_bytes()
    command("install", host)
    shared_object(host / BACKEND, "int newer;")
    new = (host / BACKEND).read_bytes()
    if install_again:
        command("install", host)
    assert "Left " in command("uninstall", host)
    assert (host / BACKEND).read_bytes() == new
    assert [path.read_bytes() for path in (host / ORIGINALS).iterdir()] == [old]


def test_a_link_out_of_the_host_is_not_followed(command, host, tmp_path):
    (host / BACKEND).rename(tmp_path / "store")
    (host / BACKEND).symlink_to("../store")
    before = snapshot(tmp_path)
    command("install", host)
    assert (tmp_path / "store").read_bytes() == before[(tmp_path / "store").relative_to(tmp_path)]
    command("uninstall", host)
    assert snapshot(tmp_path) == before


def test_a_copy_without_an_original_stays(command, host, library):
    shutil.copy(library, host / BACKEND)
    assert "no original" in command("uninstall", host, status=1)
    assert (host / BACKEND).exists()


def test_a_failed_install_changes_nothing(command, host):
    (host / ORIGINALS).write_text("a file, where a folder is needed")
    before = snapshot(host)
    assert ORIGINALS in command("install", host, status=1)
    assert "is not libgeist_vk.so" in command("install", host, "--library", host / "libggml.so", status=1)
    assert snapshot(host) == before


@pytest.mark.parametrize(
    ("version", "linked", "cure"),
    [("0.9.3", True, "update the host"), ("2.0.0", True, "update geist-vk"), ("1.0.0", False, "ggml_backend_load(")],
)
def test_a_host_that_cannot_be_served_is_left_alone(command, tmp_path, version, linked, cure):
    before = snapshot(imitation(tmp_path, version, linked))
    assert cure in command("install", tmp_path, status=1)
    assert snapshot(tmp_path) == before


def test_damaged_files_are_passed_over(command, host, tmp_path):
    whole = (host / "libggml-base.so").read_bytes()
    for length in range(0, len(whole), 997):
        (tmp_path / f"libggml-cut{length}.so").write_bytes(whole[:length])
    os.mkfifo(tmp_path / "libggml-pipe.so")
    (tmp_path / "libggml-loop.so").symlink_to("libggml-loop.so")
    assert "holds no shared ggml" in command("install", tmp_path, status=1)
    assert "No such file" in command("install", tmp_path / "missing", status=1)


def test_llama_finds_the_installed_backend(command, llama_bin, env, tmp_path):
    folder = shutil.copytree(llama_bin, tmp_path / "build" / "bin", symlinks=True)
    before = sorted(folder.iterdir())
    assert "Route: side by side" in command("install", tmp_path)
    assert "Vulkan0: " in Host(folder, env).run("llama-completion", "--list-devices").stdout
    command("uninstall", tmp_path)
    assert sorted(folder.iterdir()) == before


@pytest.mark.released
@pytest.mark.parametrize(
    ("name", "version", "route", "line"),
    [
        ("llama-b9222", "0.12.0", "replace", ["llama-completion", "--list-devices", "-v"]),
        ("whisper-1.8.3", "0.9.5", "side by side", ["whisper-cli", "--help"]),
    ],
)
def test_conda_hosts_load_the_installed_backend(command, released, env, tmp_path, name, version, route, line):
    prefix, program = released / name, line[0]
    for part in "bin", "lib":
        (tmp_path / part).mkdir()
    shutil.copy(prefix / "bin" / program, tmp_path / "bin")
    for path in (prefix / "lib").iterdir():
        if path.name.startswith(("libggml", "libllama", "libwhisper")):
            shutil.copy(path, tmp_path / "lib", follow_symlinks=False)
        else:
            (tmp_path / "lib" / path.name).symlink_to(path)

    def loads_us():
        host = Host(tmp_path / "bin", env | {"GEIST_VK_DISABLE": "a-word-that-only-we-warn-about"})
        return "a-word-that-only-we-warn-about" in host.run(*line).stderr

    report = command("install", tmp_path)
    assert f"ggml {version}" in report and f"Route: {route}" in report
    assert loads_us()
    command("uninstall", tmp_path / "bin")
    assert not loads_us()
