"""The benchmark's models, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gguf import GGMLQuantizationType as T

from families import gemma4, glm47_flash, qwen35
from layout import Layout
from llama_like import Llama, layout


class Model(NamedTuple):
    layers: int
    layout: Callable[[int], Layout]  # from a number of layers


def llama(layers: int, shapes: Llama) -> Model:
    return Model(layers, partial(layout, shapes))


LLAMA3_8B = Llama("llama", 4096, 14336, 32, 8, 128, 128256, T.Q4_K, T.Q6_K)
QWEN3_4B = Llama("qwen3", 2560, 9728, 32, 8, 128, 151936, T.F16, None)
QWEN3_30B = Llama("qwen3moe", 2048, 768, 32, 4, 128, 151936, T.Q4_K, T.Q6_K, 128, 8)

MODELS = {
    "llama3-8b-q4_k_m": llama(32, LLAMA3_8B),
    "llama2-7b-q4_0": llama(32, Llama("llama", 4096, 11008, 32, 32, 128, 32000, T.Q4_0, T.Q6_K)),
    "qwen3-0.6b-q8_0": llama(28, Llama("qwen3", 1024, 3072, 16, 8, 128, 151936, T.Q8_0, None)),
    "qwen3-30b-a3b-q4_k_m": llama(48, QWEN3_30B),
}
DEFAULT_MODELS = tuple(MODELS)
MODELS |= {
    "qwen3.5-9b": Model(32, partial(qwen35, width=4096, ffn=12288, heads=16, kv_heads=4, v_heads=32)),
    "qwen3.5-35b-a3b": Model(40, partial(qwen35, width=2048, ffn=512, heads=16, kv_heads=2, v_heads=32, experts=256)),
    "glm4.7-flash": Model(47, glm47_flash),
    "gemma4-26b-a4b": Model(30, partial(gemma4, width=2816, ffn=2112, heads=16, kv_heads=8, experts=128)),
    "qwen3-4b-f16": llama(36, QWEN3_4B),
    "qwen3-4b-bf16": llama(36, replace(QWEN3_4B, weights=T.BF16)),
    "llama3-8b-q5_k_m": llama(32, replace(LLAMA3_8B, weights=T.Q5_K)),
    "llama3-8b-q3_k": llama(32, replace(LLAMA3_8B, weights=T.Q3_K)),
    "llama3-8b-iq4_xs": llama(32, replace(LLAMA3_8B, weights=T.IQ4_XS)),
    "llama3-8b-iq3_xxs": llama(32, replace(LLAMA3_8B, weights=T.IQ3_XXS)),
    "llama3-8b-mxfp4": llama(32, replace(LLAMA3_8B, weights=T.MXFP4)),
    "qwen3-30b-a3b-mxfp4": llama(48, replace(QWEN3_30B, weights=T.MXFP4)),
    "gemma3-4b-q4_k_m": llama(34, Llama("gemma3", 2560, 10240, 8, 4, 256, 262144, T.Q4_K, None, window=1024)),
    "phi3-mini-q4_k_m": llama(32, Llama("phi3", 3072, 8192, 32, 32, 96, 32064, T.Q4_K, T.Q6_K)),
    "qwen2.5-7b-q4_k_m": llama(28, Llama("qwen2", 3584, 18944, 28, 4, 128, 152064, T.Q4_K, T.Q6_K)),
    "gpt-oss-20b-mxfp4": llama(
        24, Llama("gpt-oss", 2880, 2880, 64, 8, 64, 201088, T.Q8_0, T.Q8_0, 32, 4, T.MXFP4, 128)
    ),
}
