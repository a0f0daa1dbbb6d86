#!/usr/bin/env python3
"""Download a SmolLM2 model and write it as an F16 GGUF file, without PyTorch.

This knows one family: Llama layers with SmolLM's byte-level BPE tokenizer, in one safetensors file.
llama.cpp's convert_hf_to_gguf.py converts everything else.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from checkpoint import Json, download, parse_arguments, read_weights

# How SmolLM splits text before merging, which llama.cpp knows by the name "smollm".
SPLITTERS = ["Digits", "ByteLevel"]


def check_family(config: Json, tokenizer: Json) -> None:
    splitters = [step["type"] for step in (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])]
    if config["model_type"] != "llama" or config.get("rope_scaling") or splitters != SPLITTERS:
        sys.exit("smollm2.py: this is not a SmolLM2 model; use llama.cpp's convert_hf_to_gguf.py")


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, settings: Json) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)
    if "chat_template" in settings:
        writer.add_chat_template(settings["chat_template"])


def pair_rotary_rows(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates row i of a head with row i + half; ggml's Llama rotates neighbours."""
    rows = np.arange(len(weight)).reshape(heads, 2, -1)
    return weight[rows.transpose(0, 2, 1).ravel()]


def add_weights(writer: gguf.GGUFWriter, path: Path, config: Json) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in read_weights(path):
        module = name.removesuffix(".weight")
        heads = rotated.get(module.rpartition(".")[2])
        weight = pair_rotary_rows(stored, heads) if heads else stored
        writer.add_tensor(f"{names[module]}.weight", weight if weight.ndim == 1 else weight.astype(np.float16))


def main() -> None:
    args = parse_arguments(__doc__)
    (config, tokenizer, settings), weights = download(args, "config.json", "tokenizer.json", "tokenizer_config.json")
    check_family(config, tokenizer)

    writer = gguf.GGUFWriter(args.out, "llama")
    writer.add_name(args.repo.rpartition("/")[2])
    add_shape(writer, config)
    add_tokenizer(writer, tokenizer, settings)
    add_weights(writer, weights, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
