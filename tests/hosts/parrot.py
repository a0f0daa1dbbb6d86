"""A Llama that is small enough for a software driver, and whose answer is known: it goes round one of two phrases.

Its layers are random. They leave enough of a token's embedding for the output matrix to name the next word.
"""

import gguf
import numpy as np

PHRASES = [" Paris is in France near", " Rome lies within Italy beside"]
PROMPT, ANSWER = "Old Paris", "is in France near"
WIDTH, HEADS, LAYERS = 64, 2, 2


def write(path, tokenizer_from):
    reader, writer = gguf.GGUFReader(tokenizer_from), gguf.GGUFWriter(path, "llama")
    for key, field in reader.fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_context_length(256)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)

    tokens, random = reader.fields["tokenizer.ggml.tokens"].contents(), np.random.default_rng(0)
    embeddings, output = (random.normal(0, size, (len(tokens), WIDTH)) for size in (1, 0.05))
    for phrase in PHRASES:
        words = [tokens.index(f"Ġ{word}") for word in phrase.split()]
        output[np.roll(words, -1)] = embeddings[words] / 4
    matrices, norms = {"token_embd": embeddings, "output": output}, ["output_norm"]
    for layer in range(LAYERS):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
            matrices[f"blk.{layer}.{name}"] = random.normal(0, 0.5 / np.sqrt(WIDTH), (WIDTH, WIDTH))
    for name, matrix in matrices.items():
        writer.add_tensor(f"{name}.weight", matrix.astype(np.float16))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
