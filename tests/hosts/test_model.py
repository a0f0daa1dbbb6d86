"""SmolLM2 in llama.cpp, wholly on the device."""

import pytest

from quality import ANSWER, TOLERANCE

TYPES = ("f16", "q8_0", "q4_k_m")


def pytest_generate_tests(metafunc):
    runs = [(kind, flash) for kind in TYPES for flash in ("on", "off")]
    # The tests of several devices run F16 with flash attention.
    short = [("q4_k_m", "off")]
    metafunc.parametrize(("kind", "flash"), runs if metafunc.config.getoption("--long") else short)


def test_the_answer_is_sensible(device, models, form, kind, flash):
    assert device.answer(models / f"smollm2-{kind}.gguf", form, flash).startswith(ANSWER)


def test_perplexity_is_the_cpus(cpu, device, models, form, kind, flash):
    model = models / f"smollm2-{kind}.gguf"
    want = cpu.perplexity(model, form, flash)
    assert want < 20, "the converted model is broken"
    assert device.perplexity(model, form, flash) == pytest.approx(want, rel=TOLERANCE)
