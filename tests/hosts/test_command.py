"""The command's arguments, `devices` and `doctor`."""

import json

import pytest

from command import NO_DRIVER, imitation, snapshot


@pytest.mark.parametrize(
    ("line", "word"),
    [([], "Usage"), (["instal", "x"], "'install'"), (["doctor", "a", "b"], "'b'"), (["run"], "PROGRAM")],
)
def test_a_mistake_is_named(command, line, word):
    assert word in command(*line, status=2)


def test_devices_are_listed(command):
    first = json.loads(command.outputs("devices", "--json")[0])[0]
    assert 0 < first["free_bytes"] <= first["total_bytes"]
    assert f"{first['name']}: {first['description']} ({first['kind']})" in command("devices")


def test_the_doctor_finds_nothing_wrong(command, llama_bin):
    report = command("doctor", llama_bin)
    assert "ggml 1.0.0" in report and "searches for backends" in report and "Vulkan0 gives the right results" in report


def test_the_doctor_writes_json(command, tmp_path):
    host = imitation(tmp_path / 'a "host"\n')
    report = json.loads(command.outputs("doctor", "--json", host, status=1, **NO_DRIVER)[0])
    (found,) = report["hosts"]
    assert [found["folder"], found["ggml"], found["route"]["kind"]] == [str(host), "0.12.0", "replace"]
    (problem,) = [finding for finding in report["findings"] if finding["status"] == "problem"]
    assert "driver" in problem["text"] and report["problems"] == 1 and not found["installed"]


@pytest.mark.parametrize(
    ("switches", "cure"),
    [
        (NO_DRIVER, "install your GPU's Vulkan driver"),
        ({"GGML_VK_VISIBLE_DEVICES": "99"}, "left out by GGML_VK_VISIBLE_DEVICES: add 0"),
    ],
)
def test_a_missing_device_comes_with_its_cure(command, switches, cure):
    assert cure in command("doctor", status=1, **switches)
    assert "Vulkan0" not in command("devices", status=1, **switches)
    assert json.loads(command.outputs("devices", "--json", status=1, **switches)[0]) == []


def test_the_doctor_sees_wrong_results(command, tmp_path):
    (tmp_path / "expr").mkdir()
    (tmp_path / "expr" / "map.comp").write_text("void main() {}\n")
    report = command("doctor", status=1, GEIST_VK_SHADER_DIR=str(tmp_path), GEIST_VK_DISABLE="fusion,tuned")
    assert "element 0 of SIGMOID" in report


@pytest.mark.parametrize(("name", "status"), [("doctor", 0), ("install", 2), ("uninstall", 2)])
def test_without_a_folder_the_usual_places_are_listed(command, tmp_path, name, status):
    places = ["home/.lmstudio/extensions/backends/llama.cpp-vulkan", "venv/lib/python3/site-packages/a", "prefix/lib"]
    hosts = [imitation(tmp_path / place) for place in places]
    (tmp_path / "prefix/bin").mkdir()
    (tmp_path / "prefix/bin/llama-server").touch(0o755)
    before = snapshot(tmp_path)
    where = {"HOME": tmp_path / "home", "VIRTUAL_ENV": tmp_path / "venv", "PATH": tmp_path / "prefix/bin"}
    report = command(name, status=status, **where)
    assert [host for host in hosts if f"{host}: geist-vk is not installed" not in report] == []
    assert snapshot(tmp_path) == before


def test_the_cache_is_shown_and_cleared(command, tmp_path):
    there = {"GEIST_VK_CACHE_DIR": tmp_path}
    assert "holds 0 files" in command("cache", **there)
    command("selftest", "gradients", **there)
    entries = list((tmp_path / "kernels").iterdir())
    (tmp_path / "kernels" / "notes.txt").touch()
    assert entries and f"holds {len(entries)} files" in command("cache", **there)
    assert f"Deleted {len(entries)} files" in command("cache", "clear", **there)
    assert [path.name for path in (tmp_path / "kernels").iterdir()] == ["notes.txt"]
