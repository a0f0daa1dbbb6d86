"""`selftest` passes on a sound device, and fails when any one kernel is spoilt."""

import re

from command import NO_DRIVER, ROOT


def results(report):
    """The kernels of each check that passed."""
    return {name: kernels.split() for name, kernels in re.findall(r"^  ok +(.+) \[(.+)\]$", report, re.MULTILINE)}


def test_a_check_can_be_named(command, long_form):
    assert list(results(command("selftest", "q4_K"))) == ["weights of q4_K"]
    if long_form:
        assert len(results(command("selftest", "of iq"))) == 9
    assert "no check has 'absent'" in command("selftest", "absent", status=1)
    assert "install your GPU's Vulkan driver" in command("selftest", status=1, **NO_DRIVER)


def test_a_slightly_wrong_decoder_fails(command, tmp_path):
    values = "quant/iq4_values.glsl"
    (tmp_path / "quant").mkdir()
    (tmp_path / values).write_text((ROOT / "shaders" / values).read_text().replace(" 13,", " 14,"))
    report = command("selftest", "iq4_nl", status=1, GEIST_VK_SHADER_DIR=tmp_path)
    assert "FAILED  weights of iq4_nl" in report and "0 passed and 1 failed" in report
