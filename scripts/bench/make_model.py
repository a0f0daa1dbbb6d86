#!/usr/bin/env python3
"""Write a GGUF file with a real model's shapes and types, and random weights.

Speed depends on shapes and types, so llama-bench on these files stands in for the real
download on a machine without a network. They have no tokenizer and produce no text.
Weights have zero mean and variance 1/fan_in: activations stay finite and experts all get work.

usage: make_model.py NAME OUT.gguf [--layers N]
"""

import argparse
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as T
from gguf import GGUFValueType as V
from numpy.typing import NDArray

from layout import Layout
from models import MODELS

POOL_BLOCKS = 100_003  # prime, so that no two nearby rows repeat
VALUE_TYPES = {bool: V.BOOL, int: V.UINT32, float: V.FLOAT32}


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
    elif kind == T.Q3_K:  # random sub-block scales
        pool[:, 108:] = half(1 / 43)
    elif kind == T.IQ3_XXS:
        pool[:, :2] = half(1 / 130)
    elif kind in (T.F16, T.BF16):
        values = (rng.standard_normal((POOL_BLOCKS, 1)) / np.sqrt(fan_in)).astype(np.float32)
        pool[:] = values.astype(np.float16).view(np.uint8) if kind == T.F16 else values.view(np.uint8)[:, 2:]
    elif kind == T.Q6_K:
        pool[:, 192:208], pool[:, 208:] = 1, half(1 / 18.5)
    else:
        raise ValueError(f"no generator for {kind.name}")
    return pool


def write(layout: Layout, path: Path) -> None:
    writer = gguf.GGUFWriter(path, layout.arch)
    writer.add_tokenizer_model("none")
    for key, value in layout.keys.items():
        if isinstance(value, list):
            writer.add_array(f"{layout.arch}.{key}", value)
        else:
            writer.add_key_value(f"{layout.arch}.{key}", value, VALUE_TYPES[type(value)])
    for name, shape, kind, _ in layout.tensors:
        size = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(name, size, np.dtype(np.uint8), int(np.prod(size)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    rng = np.random.default_rng(0)
    pool = cache(lambda kind, fan_in: block_pool(kind, fan_in, rng))
    for _, shape, kind, constant in layout.tensors:
        data: NDArray[np.float32] | NDArray[np.uint8]
        if constant is not None:
            data = np.full(shape, constant, np.float32)
        elif kind == T.F32:
            data = (rng.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)
        else:
            rolled = np.roll(pool(kind, shape[-1]), int(rng.integers(POOL_BLOCKS)), axis=0)
            data = np.resize(rolled, gguf.quant_shape_to_byte_shape(shape, kind))
        writer.write_tensor_data(data)
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layers", type=int, help="fewer layers, for a quick run on a software driver")
    args = parser.parse_args()
    model = MODELS[args.name]
    write(model.layout(args.layers or model.layers), args.out)


if __name__ == "__main__":
    main()
