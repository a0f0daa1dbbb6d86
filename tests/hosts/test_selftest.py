"""`selftest` passes on a sound device, and fails when any one kernel is spoilt."""

import re

import pytest

from command import NO_DRIVER, ROOT


def results(report):
    """The kernels of each check that passed."""
    return {name: kernels.split() for name, kernels in re.findall(r"^  ok +(.+) \[(.+)\]$", report, re.MULTILINE)}


# Between them, these checks meet every family of kernels.
ENOUGH = (
    "element-wise", "copies", "rotation", "sorting", "images", "gradients", "indexer", "hyper-connection", "long sums",
    "experts, batch of 1", "recurrence, batch of 1", "sandwich layer, batch of 1", "2048 keys",
)  # fmt: skip


@pytest.fixture(scope="module")
def report(command, long_form):
    return "".join(command.outputs("selftest", name)[0] for name in ([""] if long_form else ENOUGH))


@pytest.mark.released
def test_every_family_and_weight_type_has_a_check(report, long_form):
    families = {kernel.split("/")[0] for kernels in results(report).values() for kernel in kernels}
    assert families == {shader.parent.name for shader in (ROOT / "shaders").glob("*/*.comp")}
    weights = re.findall(r"^\| (\w+) \| \d+ \| \d+ \| \d+ \| yes \|", (ROOT / "docs/ops.md").read_text(), re.MULTILINE)
    assert not long_form or set(re.findall(r"weights of (\w+)", report.lower())) == {name.lower() for name in weights}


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


@pytest.mark.released
def test_any_spoilt_kernel_fails_it(command, layer, report):
    first_checks = {kernel: name for name, kernels in reversed(results(report).items()) for kernel in kernels}
    for kernel, name in first_checks.items():
        assert f"FAILED  {name} " in command("selftest", name, status=1, **layer(f"skip={kernel}")), kernel
    assert "1 passed and 0 failed" in command("selftest", "gradients", **layer("skip=rope/rope"))
