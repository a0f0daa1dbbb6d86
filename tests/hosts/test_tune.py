"""`tune` races tiles, refuses those that are wrong, and keeps its winners. No test here depends on a timing."""

import json
import re
import shutil

import pytest

from command import NO_DRIVER, ROOT


@pytest.fixture
def cache(env, tmp_path):
    """A copy, so that no other test gets the winners."""
    shutil.copytree(env["GEIST_VK_CACHE_DIR"], tmp_path / "cache")
    return {"GEIST_VK_CACHE_DIR": tmp_path / "cache", "GEIST_VK_DISABLE": "coopmat"}


def stored(command, settings):
    return json.loads(command.outputs("devices", "--json", **settings)[0])[0]["tuning"]


def test_the_winners_are_what_later_processes_get(command, cache):
    report = command("tune", "decode.keys", **cache)
    assert re.search(r"decode.keys=\d +\d+\.\d\d times as fast", report) and "FAILED" not in report
    winners = "".join(re.findall(r"(decode.keys=\d) .*, kept", report)[-1:])
    assert f"Stored: {winners or 'the defaults'}" in report
    assert stored(command, cache) == winners


def test_a_wrong_candidate_never_wins(command, cache, tmp_path):
    kernel = "attention/decode.comp"
    source = (ROOT / "shaders" / kernel).read_text()
    assert source.count("void main() {") == 1
    (tmp_path / "attention").mkdir()
    # It would be the fastest by far.
    (tmp_path / kernel).write_text(source.replace("void main() {", "void main() { if (HEADS == 2) return;"))
    settings = cache | {"GEIST_VK_SHADER_DIR": tmp_path}
    assert re.search(r"decode.heads=2 +FAILED attention, batch of 1", command("tune", "decode.heads", **settings))
    assert "decode.heads=2" not in stored(command, settings)


def test_what_cannot_be_tuned_is_said(command):
    assert "no choice has 'absent' in its name: they are cores," in command("tune", "absent", status=1)
    assert "install your GPU's Vulkan driver" in command("tune", status=1, **NO_DRIVER)
    assert "unset GEIST_VK_PROFILE" in command("tune", status=1, GEIST_VK_PROFILE="1")
