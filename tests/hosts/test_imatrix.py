"""conda-forge's llama-imatrix, whose eval callback reads the input of every product."""

import re

import gguf
import numpy as np
import pytest

from quality import HERE, TOLERANCE, Host

pytestmark = pytest.mark.released

LAYERS = 3
JOINED = {"attn_qkv": ("attn_q", "attn_k", "attn_v"), "ffn_up": ("ffn_gate", "ffn_up")}
KEPT = ("attn_norm", "attn_output", "ffn_norm", "ffn_down")


def write_as_phi3(model, path):
    """The first layers of a Llama, with joined QKV and joined gate and up: each norm then has a single reader."""
    reader, writer = gguf.GGUFReader(model), gguf.GGUFWriter(path, "phi3")
    for key, field in reader.fields.items():
        if key.startswith(("llama.", "tokenizer.")):
            value = LAYERS if key == "llama.block_count" else field.contents()
            writer.add_key_value(key.replace("llama.", "phi3."), value, *field.types)
    tensors = {tensor.name.removesuffix(".weight"): tensor.data for tensor in reader.tensors}
    for name in ("token_embd", "output_norm"):
        writer.add_tensor(f"{name}.weight", tensors[name])
    for layer in range(LAYERS):
        for name, parts in (JOINED | {name: (name,) for name in KEPT}).items():
            joined = np.concatenate([tensors[f"blk.{layer}.{part}"] for part in parts])
            writer.add_tensor(f"blk.{layer}.{name}.weight", joined)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def importance(host, model, path):
    """The sums of squares for each matrix, and the log."""
    options = ("-f", HERE / "text.txt", "-c", "64", "-b", "64", "--chunks", "1", "--no-ppl", "--verbose", "-o", path)
    log = host.run("llama-imatrix", "--model", model, "--fit", "off", *host.options, *options).stderr
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors if "in_sum2" in tensor.name}, log


def test_the_matrix_of_a_model_with_joined_weights_is_the_cpus(released, env, library, model, tmp_path):
    joined = tmp_path / "joined.gguf"
    write_as_phi3(model, joined)
    cpu = Host(released / "llama-b9222" / "bin", env | {"GGML_DISABLE_VULKAN": "1"})
    device = cpu.using("Vulkan0", GGML_BACKEND_PATH=str(library), GEIST_VK_PROFILE="1")
    wanted, _ = importance(cpu, joined, tmp_path / "cpu.gguf")
    found, log = importance(device, joined, tmp_path / "device.gguf")

    assert f"offloaded {LAYERS + 1}/{LAYERS + 1} layers" in log
    graphs = re.search(r"geist-vk: profile of (\d+) graphs", log)
    assert graphs and int(graphs[1]) >= len(wanted), "the callback did not stop our backend at each product"
    assert found.keys() == wanted.keys() and len(wanted) == 4 * LAYERS
    for name, sums in wanted.items():
        np.testing.assert_allclose(found[name], sums, rtol=TOLERANCE, err_msg=name)
