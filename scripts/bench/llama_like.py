"""The shapes of models whose layers are attention and a feed-forward block, dense or with experts."""

from dataclasses import dataclass

from gguf import GGMLQuantizationType as T

from layout import Layout, Value, attention_keys


@dataclass(frozen=True)
class Llama:
    arch: str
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


Spec = tuple[tuple[int, ...], T]  # the shape, with the row length last, and the type


def matrices(m: Llama, index: int) -> dict[str, Spec]:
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


def vectors(m: Llama) -> dict[str, int]:
    """The lengths of a layer's norms and sinks."""
    if m.arch == "gpt-oss":
        return {"attn_norm": m.width, "post_attention_norm": m.width, "attn_sinks": m.heads}
    found = {"attn_norm": m.width, "ffn_norm": m.width}
    if m.arch.startswith(("qwen3", "gemma3")):
        found["attn_q_norm"] = found["attn_k_norm"] = m.head_size
    if m.arch == "gemma3":
        found["post_attention_norm"] = found["post_ffw_norm"] = m.width
    return found


def layout(m: Llama, layers: int) -> Layout:
    keys: dict[str, Value] = {"block_count": layers, "embedding_length": m.width, "feed_forward_length": m.ffn}
    keys |= {"vocab_size": m.vocab, "context_length": 32768, "attention.layer_norm_rms_epsilon": 1e-5}
    keys |= attention_keys(m.heads, m.kv_heads, m.head_size, m.head_size, m.head_size)
    if m.window:
        keys["attention.sliding_window"] = m.window
    if m.experts:
        keys |= {"expert_count": m.experts, "expert_used_count": m.experts_used, "expert_feed_forward_length": m.ffn}
    out = Layout(m.arch, keys)
    out.matrix("token_embd", m.vocab, m.width, kind=m.weights)
    out.norms("", m.width, "output_norm")
    if m.output is not None:
        out.matrix("output", m.vocab, m.width, kind=m.output)
    for i in range(layers):
        for name, length in vectors(m).items():
            out.norms(f"blk.{i}.", length, name)
        for name, (shape, kind) in matrices(m, i).items():
            out.matrix(f"blk.{i}.{name}", *shape, kind=kind)
            if m.arch == "gpt-oss" or (m.arch == "qwen2" and name in ("attn_q", "attn_k", "attn_v")):
                out.bias(f"blk.{i}.{name}", *shape[:-1])
    return out
