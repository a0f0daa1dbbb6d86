"""The engine in examples/smollm2, built as docs/c-api.md says."""

import ctypes

import gguf
import pytest

from command import ROOT, STRICT

PROMPT = "In 1889, Paris's tallest tower (near the café) was"


@pytest.fixture(scope="module")
def engine(prefix, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    warnings = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    program("cmake", "-S", ROOT / "examples/smollm2", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", warnings)
    program("cmake", "--build", folder)
    return folder / "smollm2"


def test_it_gives_the_tokens_of_llama_cpp(engine, program, cpu, model):
    options = ["--prompt", PROMPT, "-n", "12", "-c", "256", "--temp", "0", "-no-cnv", "--no-display-prompt"]
    wanted = cpu.run_model("llama-completion", model, *options).stdout.strip()
    assert len(wanted.split()) > 5
    assert program.outputs(engine, model, PROMPT, "12", **STRICT)[0].strip() == wanted


def test_bad_input_is_named(engine, program, model, tmp_path):
    with model.open("rb") as whole:
        (tmp_path / "short.gguf").write_bytes(whole.read(100_000))
    assert "cannot be opened" in program(engine, tmp_path / "absent.gguf", "a", status=1)
    assert "is cut short" in program(engine, tmp_path / "short.gguf", "a", status=1)
    assert "not a GGUF file" in program(engine, ROOT / "README.md", "a", status=1)
    assert "the prompt is empty" in program(engine, model, "", status=1)
    assert "the model holds 8192 tokens" in program(engine, model, "a", "9000", status=1)
    assert "usage" in program(engine, model, "a", "none", status=2)


def test_gguf_and_the_library_agree_on_each_type(library):
    own = ctypes.CDLL(str(library))

    class Info(ctypes.Structure):
        _fields_ = (("size", ctypes.c_uint32 * 2), ("name", ctypes.c_char_p), ("block", ctypes.c_uint64 * 2))

    for kind in gguf.GGMLQuantizationType:
        ours, info = ctypes.c_uint32(), Info((ctypes.sizeof(Info), 0))
        assert own.geist_vk_type_from_gguf(kind.value, ctypes.byref(ours)) == 0, kind
        assert own.geist_vk_type_get_info(ours, ctypes.byref(info)) == 0
        assert info.name.decode().upper() == kind.name
