#!/usr/bin/env python3
"""Write a GGUF file with a real model's shapes and types, and random weights.

Speed depends on shapes and types, so llama-bench on these files stands in for the real
download on a machine without a network. They have no tokenizer and produce no text.
Weights have zero mean and variance 1/fan_in: activations stay finite and experts all get work.

usage: make_model.py NAME OUT.gguf [--layers N]
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import gguf
import numpy as np
from gguf import GGMLQuantizationType as T
from numpy.typing import NDArray

POOL_BLOCKS = 100_003  # prime, so that no two nearby rows repeat


@dataclass(frozen=True)
class Model:
    arch: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    weights: T
    output: T | None  # None: tied to the embedding
    experts: int = 0
    experts_used: int = 0
    expert_weights: T | None = None  # None: as the other weights
    window: int = 0  # of the layers with sliding attention


MODELS = {
    "llama3-8b-q4_k_m": Model("llama", 32, 4096, 14336, 32, 8, 128, 128256, T.Q4_K, T.Q6_K),
    "llama2-7b-q4_0": Model("llama", 32, 4096, 11008, 32, 32, 128, 32000, T.Q4_0, T.Q6_K),
    "qwen3-0.6b-q8_0": Model("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, T.Q8_0, None),
    "qwen3-30b-a3b-q4_k_m": Model("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, T.Q4_K, T.Q6_K, 128, 8),
}
DEFAULT_MODELS = tuple(MODELS)
MODELS |= {
    "llama3-8b-q5_k_m": replace(MODELS["llama3-8b-q4_k_m"], weights=T.Q5_K),
    "llama3-8b-iq4_xs": replace(MODELS["llama3-8b-q4_k_m"], weights=T.IQ4_XS),
    "llama3-8b-mxfp4": replace(MODELS["llama3-8b-q4_k_m"], weights=T.MXFP4),
    "qwen3-30b-a3b-mxfp4": replace(MODELS["qwen3-30b-a3b-q4_k_m"], weights=T.MXFP4),
    "gemma3-4b-q4_k_m": Model("gemma3", 34, 2560, 10240, 8, 4, 256, 262144, T.Q4_K, None, window=1024),
    "phi3-mini-q4_k_m": Model("phi3", 32, 3072, 8192, 32, 32, 96, 32064, T.Q4_K, T.Q6_K),
    "qwen2.5-7b-q4_k_m": Model("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, T.Q4_K, T.Q6_K),
    "gpt-oss-20b-mxfp4": Model("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, T.Q8_0, T.Q8_0, 32, 4, T.MXFP4, 128),
}

Spec = tuple[tuple[int, ...], T]  # the shape, with the row length last, and the type


def matrices(m: Model, index: int) -> dict[str, Spec]:
    """Those of one layer."""
    q, kv = m.heads * m.head_size, m.kv_heads * m.head_size
    # Q4_K_M and Q5_K_M keep attn_v and ffn_down at Q6_K in half of the layers.
    wide = T.Q6_K if m.weights in (T.Q4_K, T.Q5_K) and index % 2 == 0 else m.weights
    if m.arch == "phi3":
        return {
            "attn_qkv": ((q + 2 * kv, m.width), T.Q5_K),
            "attn_output": ((m.width, q), m.weights),
            "ffn_up": ((2 * m.ffn, m.width), m.weights),
            "ffn_down": ((m.width, m.ffn), wide),
        }
    stack, suffix = ((m.experts,), "_exps") if m.experts else ((), "")
    found: dict[str, Spec] = {
        "attn_q": ((q, m.width), m.weights),
        "attn_k": ((kv, m.width), m.weights),
        "attn_v": ((kv, m.width), wide),
        "attn_output": ((m.width, q), m.weights),
        f"ffn_gate{suffix}": ((*stack, m.ffn, m.width), m.expert_weights or m.weights),
        f"ffn_up{suffix}": ((*stack, m.ffn, m.width), m.expert_weights or m.weights),
        f"ffn_down{suffix}": ((*stack, m.width, m.ffn), m.expert_weights or wide),
    }
    if m.experts:
        found["ffn_gate_inp"] = ((m.experts, m.width), T.F32)
    return found


def vectors(m: Model) -> dict[str, int]:
    """The lengths of a layer's norms and sinks."""
    if m.arch == "gpt-oss":
        return {"attn_norm": m.width, "post_attention_norm": m.width, "attn_sinks": m.heads}
    found = {"attn_norm": m.width, "ffn_norm": m.width}
    if m.arch.startswith(("qwen3", "gemma3")):
        found["attn_q_norm"] = found["attn_k_norm"] = m.head_size
    if m.arch == "gemma3":
        found["post_attention_norm"] = found["post_ffw_norm"] = m.width
    return found


def tensors(m: Model) -> Iterator[tuple[str, tuple[int, ...], T]]:
    """Name, shape and type of every tensor."""
    yield "token_embd.weight", (m.vocab, m.width), m.weights
    yield "output_norm.weight", (m.width,), T.F32
    if m.output is not None:
        yield "output.weight", (m.vocab, m.width), m.output
    for i in range(m.layers):
        for name, length in vectors(m).items():
            yield f"blk.{i}.{name}.weight", (length,), T.F32
        for name, (shape, kind) in matrices(m, i).items():
            yield f"blk.{i}.{name}.weight", shape, kind
            if m.arch == "gpt-oss" or (m.arch == "qwen2" and name in ("attn_q", "attn_k", "attn_v")):
                yield f"blk.{i}.{name}.bias", shape[:-1], T.F32


def block_pool(kind: T, fan_in: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Random blocks whose values have mean 0 and variance 1/fan_in."""
    pool = rng.integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    sign = rng.choice([-1.0, 1.0], (POOL_BLOCKS, 1))

    def half(scale: float) -> NDArray[np.uint8]:
        return np.asarray(sign * scale / np.sqrt(fan_in), np.float16).view(np.uint8)

    if kind == T.Q4_0:
        pool[:, :2] = half(1 / 4.6)
    elif kind == T.Q8_0:
        pool[:, :2] = half(1 / 74)
    elif kind == T.Q4_K:  # every sub-block: scale 1, minimum 1
        pool[:, :2], pool[:, 2:4] = half(1 / 4.6), half(7.5 / 4.6)
        pool[:, 4:12], pool[:, 12:16] = 1, 0x11
    elif kind == T.Q5_K:
        pool[:, :2], pool[:, 2:4] = half(1 / 9.2), half(15.5 / 9.2)
        pool[:, 4:12], pool[:, 12:16] = 1, 0x11
    elif kind == T.IQ4_XS:  # every sub-block: scale 1, stored as 33
        pool[:, :2], pool[:, 2:4], pool[:, 4:8] = half(1 / 68), 0xAA, 0x11
    elif kind == T.MXFP4:  # the scale is a power of two, so the variance is only within a factor of two
        pool[:, 0] = 127 + round(np.log2(1 / 2.93 / np.sqrt(fan_in)))
    elif kind == T.Q6_K:
        pool[:, 192:208], pool[:, 208:] = 1, half(1 / 18.5)
    else:
        raise ValueError(f"no generator for {kind.name}")
    return pool


def write(m: Model, path: str) -> None:
    w = gguf.GGUFWriter(path, m.arch)
    w.add_tokenizer_model("none")
    w.add_vocab_size(m.vocab)
    w.add_context_length(32768)
    w.add_block_count(m.layers)
    w.add_embedding_length(m.width)
    w.add_feed_forward_length(m.ffn)
    w.add_head_count(m.heads)
    w.add_head_count_kv(m.kv_heads)
    w.add_key_length(m.head_size)
    w.add_value_length(m.head_size)
    w.add_rope_dimension_count(m.head_size)
    w.add_layer_norm_rms_eps(1e-5)
    if m.window:
        w.add_sliding_window(m.window)
    if m.experts:
        w.add_expert_count(m.experts)
        w.add_expert_used_count(m.experts_used)
        w.add_expert_feed_forward_length(m.ffn)

    plan = [(name, shape, kind, gguf.quant_shape_to_byte_shape(shape, kind)) for name, shape, kind in tensors(m)]
    for name, _, kind, byte_shape in plan:
        w.add_tensor_info(name, byte_shape, np.dtype(np.uint8), int(np.prod(byte_shape)), kind)
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_ti_data_to_file()

    rng = np.random.default_rng(0)
    pools: dict[tuple[T, int], NDArray[np.uint8]] = {}
    for name, shape, kind, byte_shape in plan:
        fan_in = shape[-1]
        data: NDArray[np.float32] | NDArray[np.uint8]
        if len(shape) == 1 and not name.endswith(".bias"):
            data = np.ones(shape, np.float32)
        elif kind == T.F32:
            data = (rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        else:
            if (kind, fan_in) not in pools:
                pools[kind, fan_in] = block_pool(kind, fan_in, rng)
            rolled = np.roll(pools[kind, fan_in], int(rng.integers(POOL_BLOCKS)), axis=0)
            data = np.resize(rolled, byte_shape)
        w.write_tensor_data(data)
    w.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("out")
    parser.add_argument("--layers", type=int, help="fewer layers, for a quick run on a software driver")
    args = parser.parse_args()
    model = MODELS[args.name]
    write(replace(model, layers=args.layers or model.layers), args.out)
