#!/usr/bin/env python3
"""Download an OpenAI Whisper model and write it in whisper.cpp's F16 format, without PyTorch.

The file is little-endian: a magic number, eleven sizes, the mel filters, the vocabulary, then named tensors.
"""

import struct
import sys
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from checkpoint import Json, download, parse_arguments, read_weights

MAGIC = 0x67676D6C
F32, F16 = 0, 1
SAMPLE_RATE, FFT_SIZE = 16000, 400
SIZES = (
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
)
# whisper.cpp keeps the names of OpenAI's own checkpoints: first whole names, then the parts between dots.
PREFIXES = {
    "encoder.embed_positions.weight": "encoder.positional_embedding",
    "decoder.embed_positions.weight": "decoder.positional_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
}
PARTS = {
    "layers": "blocks",
    "embed_tokens": "token_embedding",
    "self_attn": "attn",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn": "cross_attn",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def write_ints(out: BinaryIO, *values: int) -> None:
    out.write(struct.pack(f"<{len(values)}i", *values))


def mel_filters(bands: int) -> NDArray[np.float32]:
    """Triangles of equal area on Slaney's scale, which is linear below 1 kHz (15 mels) and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    corners = (edges[band : band + 3] for band in range(bands))
    return np.array([np.interp(bins, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners], np.float32)


def token_bytes(vocab: Json) -> list[bytes]:
    """Byte-level BPE spells a visible byte as itself, and the others as the characters from 256 on."""
    hidden = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    unhide = {256 + index: byte for index, byte in enumerate(hidden)}
    return [token.translate(unhide).encode("latin-1") for token in sorted(vocab, key=vocab.__getitem__)]


def rename(name: str) -> str:
    name = name.removeprefix("model.")
    for prefix, replacement in PREFIXES.items():
        name = name.replace(prefix, replacement)
    return ".".join(PARTS.get(part, part) for part in name.split("."))


def write_tensor(out: BinaryIO, name: str, values: NDArray[np.float32]) -> None:
    kind = F16 if values.ndim > 1 and name.endswith(".weight") else F32
    if ".conv" in name and name.endswith(".bias"):
        values = values[:, None]
    write_ints(out, values.ndim, len(name), kind, *reversed(values.shape))
    out.write(name.encode())
    out.write(values.astype("<f2" if kind == F16 else "<f4").tobytes())


def main() -> None:
    args = parse_arguments(__doc__)
    (config, vocab), weights = download(args, "config.json", "vocab.json")
    if config["model_type"] != "whisper":
        sys.exit(f"whisper.py: {args.repo} is not a Whisper model")
    filters, tokens = mel_filters(config["num_mel_bins"]), token_bytes(vocab)
    with args.out.open("wb") as out:
        write_ints(out, MAGIC, *(config[size] for size in SIZES), F16, *filters.shape)
        out.write(filters.astype("<f4").tobytes())
        write_ints(out, len(tokens))
        for token in tokens:
            write_ints(out, len(token))
            out.write(token)
        for name, values in read_weights(weights):
            if name != "proj_out.weight":  # tied to the token embedding
                write_tensor(out, rename(name), values)


if __name__ == "__main__":
    main()
