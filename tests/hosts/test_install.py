"""`install` and `uninstall` lose nothing and leave nothing, whatever happens to them. The hosts are imitations."""

import os
import resource
import shutil
import signal
import time

import pytest

from command import BACKEND, NO_DRIVER, ORIGINALS, imitation, shared_object, snapshot

ADDED = "libggml-vulkan-geist.so"


@pytest.fixture
def host(tmp_path):
    return imitation(tmp_path / "a host")


@pytest.fixture(params=["replace", "side by side", "hook"])
def any_host(request, command, tmp_path):
    folder = imitation(tmp_path / "a host", linked=request.param == "replace")
    if request.param == "side by side":
        shared_object(folder / "libggml-cpu.so", "void ggml_backend_init(void) {}", folder / "libggml-base.so")
    if request.param == "hook":
        code = "void ggml_backend_dev_count(void); void llama_backend_init(void) { ggml_backend_dev_count(); }"
        shared_object(folder / "libllama.so", code, folder / "libggml.so")
    assert f"Route: {request.param}" in command("install", "--dry-run", folder)
    return folder


def test_a_linked_backend_is_replaced_and_restored(command, host, library, tmp_path):
    before = snapshot(host)
    (tmp_path / "package-cache").hardlink_to(host / BACKEND)
    original = (host / BACKEND).read_bytes()
    assert f"geist-vk uninstall '{host}'" in command("install", host)
    assert "Updated" in command("install", host)
    assert (host / "libggml-vulkan.so.0").read_bytes() == library.read_bytes()
    assert (host / ORIGINALS / BACKEND).read_bytes() == (tmp_path / "package-cache").read_bytes() == original
    assert "geist-vk is installed" in command("doctor", host)
    assert "Restored" in command("uninstall", host)
    assert "not installed" in command("uninstall", host)
    assert snapshot(host) == before


def test_a_dry_run_names_each_change_and_makes_none(command, any_host):
    for name in "install", "uninstall":
        before = snapshot(any_host)
        plan = command(name, "--dry-run", any_host)
        assert snapshot(any_host) == before
        command(name, any_host)
        changed = {path for path, _ in before.items() ^ snapshot(any_host).items() if ORIGINALS not in path.parts}
        assert changed and all(str(any_host / path) in plan for path in changed)


def test_installs_at_once_take_turns(command, any_host):
    before = snapshot(any_host)
    for names in [["install"] * 4, ["install", "uninstall"] * 2] * 5:
        running = [command.popen(name, any_host) for name in names]
        logs = [process.communicate() for process in running]
        assert [process.returncode for process in running] == [0] * 4, logs
        command("uninstall", any_host)
        assert snapshot(any_host) == before


def is_staging(folder):
    return any(name.endswith(".part") for name in os.listdir(folder))  # noqa: PTH208


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_interrupted_install_leaves_a_whole_host(command, any_host, stop):
    before = snapshot(any_host)
    hits, deadline = 0, time.monotonic() + 300
    while hits < 3:
        assert time.monotonic() < deadline, "no install was caught at work"
        with command.popen("install", any_host) as process:
            while process.poll() is None and not is_staging(any_host):
                pass
            process.send_signal(stop)
            hits += process.wait() == -stop
        assert all((any_host / path).exists() for path in before)
        assert stop == signal.SIGKILL or not is_staging(any_host)
        command("uninstall", any_host)
        assert snapshot(any_host) == before


def test_an_install_that_cannot_write_changes_nothing(command, any_host):
    before = snapshot(any_host)
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))}
    assert "File too large" in command("install", any_host, status=1, options=limit)
    assert snapshot(any_host) == before


@pytest.mark.parametrize("name", ["install", "uninstall"])
def test_an_original_that_was_kept_but_not_yet_replaced_is_no_second_original(command, host, name):
    before = snapshot(host)
    (host / ORIGINALS).mkdir()
    (host / ORIGINALS / BACKEND).hardlink_to(host / BACKEND)
    command(name, host)
    command("uninstall", host)
    assert snapshot(host) == before


@pytest.mark.parametrize(
    "state", ["replaced", "side by side", "stopped while copying", "stopped between renames", "raced"]
)
def test_what_0_1_0_left_is_undone(command, library, tmp_path, state):
    lib, bin_folder = imitation(tmp_path / "lib"), tmp_path / "bin"
    bin_folder.mkdir()
    before = snapshot(tmp_path)
    if state == "side by side":
        shutil.copy(library, bin_folder / ADDED)
    if state.startswith("stopped"):
        (lib / ".geist-vk-4242.part").write_bytes(library.read_bytes()[:4096])
    if state in ("replaced", "stopped between renames", "raced"):
        (lib / ORIGINALS).mkdir()
        (lib / BACKEND).rename(lib / ORIGINALS / (f"{BACKEND}~1" if state == "raced" else BACKEND))
    if state in ("replaced", "raced"):
        shutil.copy(library, lib / BACKEND)
    if state == "raced":
        shutil.copy(library, lib / ORIGINALS / BACKEND)
    command("uninstall", bin_folder)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("install_again", [False, True])
def test_updating_the_host_loses_neither_backend(command, host, install_again):
    old = (host / BACKEND).read_bytes()
    command("install", host)
    new = shared_object(host / BACKEND, "int newer;").read_bytes()
    assert "geist-vk is installed" not in command("doctor", host)
    if install_again:
        command("install", host)
    assert "Left " in command("uninstall", host)
    assert (host / BACKEND).read_bytes() == new
    assert [path.read_bytes() for path in (host / ORIGINALS).iterdir()] == [old]


def test_a_link_out_of_the_host_is_not_followed(command, host, tmp_path):
    store = (host / BACKEND).rename(tmp_path / "store")
    (host / BACKEND).symlink_to("../store")
    before, content = snapshot(tmp_path), store.read_bytes()
    command("install", host)
    assert store.read_bytes() == content
    command("uninstall", host)
    assert snapshot(tmp_path) == before


def test_naming_a_home_does_not_reach_every_host_in_it(command, tmp_path):
    before = snapshot(imitation(tmp_path / "projects" / "one").parents[1])
    assert "name the folder of the host" in command("install", tmp_path, status=1, HOME=tmp_path)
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
    assert cure in command("doctor", tmp_path, status=1)
    assert snapshot(tmp_path) == before


@pytest.mark.released
def test_a_fork_that_claims_a_known_version_is_left_alone(command, build, llama_package, tmp_path):
    objects = (llama_package.with_name("plain") / "ggml/src/CMakeFiles/ggml-base.dir").glob("*.o")
    options = ["-shared", "-Wl,--allow-multiple-definition,--as-needed", *objects, "-lstdc++", "-lm", "-fopenmp"]
    build("five_dimensions.c", tmp_path / "ggmlR" / "libs" / "ggmlR.so", *options)
    before = snapshot(tmp_path)
    assert "its tensors have other fields" in command("install", tmp_path / "ggmlR", status=1)
    assert snapshot(tmp_path) == before


def test_a_machine_without_a_device_gets_a_warning(command, llama_copy):
    assert "Warning: the host will not use geist-vk yet" in command("install", llama_copy, **NO_DRIVER)


def test_damaged_files_are_passed_over(command, host, tmp_path):
    whole, folder = (host / "libggml-base.so").read_bytes(), tmp_path / "damaged"
    folder.mkdir()
    for length in range(0, len(whole), 997):
        (folder / f"libggml-cut{length}.so").write_bytes(whole[:length])
    os.mkfifo(folder / "libggml-pipe.so")
    (folder / "libggml-loop.so").symlink_to("libggml-loop.so")
    assert "holds no shared ggml" in command("install", folder, status=1)
    assert "not installed" in command("uninstall", folder)
    assert "No such file" in command("install", folder / "missing", status=1)
