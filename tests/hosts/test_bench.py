"""`bench`: what it compares and reports. No speed is held."""

import json
import re
import tarfile

import pytest

from command import ROOT, assert_lists_only_us, linked_copy


def rows(table):
    return {
        name: rates for name, *rates in re.findall(r"^\| (.+) \| ([\d.]+)x? \| ([\d.]+)x? \|$", table, re.MULTILINE)
    }


def assert_compares(report, theirs):
    own, ours, ratio = rows(report)
    assert own.startswith(theirs) and "geist-vk" not in own and "(geist-vk " in ours and ratio == "Speed-up"
    same, count, divergence = re.search(r"at (\d+) of (\d+) positions; mean KL divergence (\S+)", report).groups()
    assert int(same) >= int(count) - 1 > 0 and float(divergence) < 0.01
    assert "On geist-vk: no fallbacks" in report


def test_a_llama_user_follows_the_readme(program, prefix, llama_bin, small_model, tmp_path):
    host = linked_copy(llama_bin, tmp_path / "llama.cpp/build/bin")
    (tmp_path / "model.gguf").symlink_to(small_model)
    with tarfile.open(tmp_path / "geist-vk-1.2.3-linux-x86_64.tar.gz", "w:gz", compresslevel=0) as archive:
        archive.add(prefix, "geist-vk-1.2.3-linux-x86_64")
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(commands.splitlines()) == 3
    report, progress = program.outputs("sh", "-ec", commands, options={"cwd": tmp_path}, HOME=tmp_path)
    assert_compares(report, "CPU: ")
    assert "our backend: round 1 of" in progress and "the host's own backend: round 1 of" in progress
    assert_lists_only_us(program(host / "llama-completion", "--list-devices"))


@pytest.mark.released
def test_an_ollama_user_compares_with_its_vulkan_backend_even_after_install(command, released, small_model, tmp_path):
    """node-llama-cpp's libraries stand for Ollama's: both are llama.cpp with loadable backends."""
    package = released.with_name("node-llama-cpp") / "node_modules/@node-llama-cpp/linux-x64-vulkan"
    ollama = linked_copy(package / "bins/linux-x64-vulkan", tmp_path / "lib/ollama")
    (ollama / "vulkan").mkdir()
    (ollama / "libggml-vulkan.so").rename(ollama / "vulkan/libggml-vulkan.so")
    store = tmp_path / "home/.ollama/models"
    manifest = store / "manifests/registry.ollama.ai/library/parrot/1m"
    for folder in manifest.parent, store / "blobs":
        folder.mkdir(parents=True)
    (store / "blobs/sha256-12ab").symlink_to(small_model)
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        for kind, digest in [("template", "0"), ("model", "12ab")]
    ]
    manifest.write_text(json.dumps({"layers": layers}))

    command("install", ollama)
    assert_compares(command.outputs("bench", ollama, "parrot:1m", HOME=tmp_path / "home")[0], "Vulkan0: ")


def test_bad_input_is_named(command, llama_bin, small_model, tmp_path):
    assert "is no file, and none of Ollama's models" in command("bench", llama_bin, "absent", status=1)
    assert "is not a GGUF file" in command("bench", llama_bin, __file__, status=1)
    assert "holds no shared ggml" in command("bench", tmp_path, small_model, status=1)
    with small_model.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(4096))
    assert "the host cannot load" in command("bench", llama_bin, tmp_path / "cut.gguf", status=1)
