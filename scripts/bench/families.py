"""The shapes of hybrid recurrent models, of models with latent attention, and of Gemma 4.

Sizes follow llama.cpp's loaders and the published configurations, which were not at hand to check against. Types follow
Q4_K_M's usual mix.
"""

from gguf import GGMLQuantizationType as T

from layout import Layout, Value, attention_keys


def feed_forward(out: Layout, index: int, suffix: str, width: int, inner: int, *stack: int) -> None:
    out.matrix(f"blk.{index}.ffn_gate{suffix}", *stack, inner, width)
    out.matrix(f"blk.{index}.ffn_up{suffix}", *stack, inner, width)
    out.matrix(f"blk.{index}.ffn_down{suffix}", *stack, width, inner, kind=T.Q4_K if index % 2 else T.Q6_K)


def start(arch: str, layers: int, width: int, vocab: int, keys: dict[str, Value], tied: bool = False) -> Layout:
    common = {"block_count": layers, "embedding_length": width, "vocab_size": vocab, "context_length": 131072}
    out = Layout(arch, {**common, "attention.layer_norm_rms_epsilon": 1e-6, **keys})
    out.matrix("token_embd", vocab, width, kind=T.Q6_K if tied else T.Q4_K)
    out.norms("", width, "output_norm")
    if not tied:
        out.matrix("output", vocab, width, kind=T.Q6_K)
    return out


def qwen35(layers: int, width: int, ffn: int, heads: int, kv_heads: int, v_heads: int, experts: int = 0) -> Layout:
    """Three gated delta net layers to each gated attention layer."""
    head, inner, mixed = 256, 128 * v_heads, 128 * (32 + v_heads)
    keys = attention_keys(heads, kv_heads, head, head, 64) | {"rope.dimension_sections": [11, 11, 10, 0]}
    keys |= {"feed_forward_length": ffn, "ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": 128}
    keys |= {"ssm.time_step_rank": v_heads, "ssm.group_count": 16}
    if experts:
        keys |= {"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": ffn}
        keys |= {"expert_shared_feed_forward_length": ffn}
    out = start("qwen35moe" if experts else "qwen35", layers, width, 248320, keys)
    for i in range(layers):
        at = f"blk.{i}."
        out.norms(at, width, "attn_norm", "post_attention_norm")
        if i % 4 == 3:
            out.matrix(at + "attn_q", 2 * heads * head, width)
            out.matrix(at + "attn_k", kv_heads * head, width)
            out.matrix(at + "attn_v", kv_heads * head, width, kind=T.Q6_K)
            out.matrix(at + "attn_output", width, heads * head)
            out.norms(at, head, "attn_q_norm", "attn_k_norm")
        else:
            out.matrix(at + "attn_qkv", mixed, width, kind=T.Q5_K)
            out.matrix(at + "attn_gate", inner, width)
            out.matrix(at + "ssm_conv1d", mixed, 4, kind=T.F32)
            out.matrix(at + "ssm_beta", v_heads, width, kind=T.Q8_0)
            out.matrix(at + "ssm_alpha", v_heads, width, kind=T.Q8_0)
            out.matrix(at + "ssm_out", width, inner, kind=T.Q5_K)
            out.constant(at + "ssm_dt.bias", v_heads, value=-2.0)
            out.constant(at + "ssm_a", v_heads, value=-0.5)
            out.norms(at, 128, "ssm_norm")
        if experts:
            out.matrix(at + "ffn_gate_inp", experts, width, kind=T.F32)
            out.matrix(at + "ffn_gate_inp_shexp", width, kind=T.F32)
            feed_forward(out, i, "_exps", width, ffn, experts)
        feed_forward(out, i, "_shexp" if experts else "", width, ffn)
    return out


def glm47_flash(layers: int) -> Layout:
    """Multi-head latent attention, a sigmoid router with a bias, and a shared expert."""
    width, heads, experts, ffn = 2048, 20, 64, 1536
    keys = attention_keys(heads, 1, 576, 512, 64) | {"attention.q_lora_rank": 768, "attention.kv_lora_rank": 512}
    keys |= {"attention.key_length_mla": 256, "attention.value_length_mla": 256, "feed_forward_length": 10240}
    keys |= {"expert_count": experts, "expert_used_count": 4, "expert_shared_count": 1, "expert_gating_func": 2}
    keys |= {"expert_feed_forward_length": ffn, "expert_weights_scale": 1.8, "expert_weights_norm": True}
    out = start("deepseek2", layers, width, 154880, keys | {"leading_dense_block_count": 1})
    for i in range(layers):
        at = f"blk.{i}."
        out.norms(at, width, "attn_norm", "ffn_norm")
        out.norms(at, 768, "attn_q_a_norm")
        out.norms(at, 512, "attn_kv_a_norm")
        out.matrix(at + "attn_q_a", 768, width)
        out.matrix(at + "attn_q_b", heads * 256, 768)
        out.matrix(at + "attn_kv_a_mqa", 576, width, kind=T.Q8_0)
        out.matrix(at + "attn_k_b", heads, 512, 192, kind=T.Q8_0)
        out.matrix(at + "attn_v_b", heads, 256, 512, kind=T.Q8_0)
        out.matrix(at + "attn_output", width, heads * 256)
        if i == 0:
            feed_forward(out, i, "", width, 10240)
            continue
        out.matrix(at + "ffn_gate_inp", experts, width, kind=T.F32)
        out.constant(at + "exp_probs_b.bias", experts, value=0.0)
        feed_forward(out, i, "_exps", width, ffn, experts)
        feed_forward(out, i, "_shexp", width, ffn)
    return out


def gemma4(layers: int, width: int, ffn: int, heads: int, kv_heads: int, experts: int = 0) -> Layout:
    """Five sliding layers with heads of 256 to each full layer with heads of 512 and no V product."""
    sliding = [i % 6 != 5 and i != layers - 1 for i in range(layers)]
    kv = [kv_heads if near else kv_heads // 4 for near in sliding]
    keys = attention_keys(heads, kv, 512, 512, 512) | {"feed_forward_length": ffn, "rope.dimension_count_swa": 256}
    keys |= {"attention.sliding_window_pattern": sliding, "attention.sliding_window": 1024}
    keys |= {"attention.key_length_swa": 256, "attention.value_length_swa": 256}
    keys |= {"embedding_length_per_layer_input": 0, "final_logit_softcapping": 30.0}
    if experts:
        keys |= {"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": 704}
    out = start("gemma4", layers, width, 262144, keys, tied=True)
    out.constant("rope_freqs.weight", 256)
    for i in range(layers):
        at, head = f"blk.{i}.", 256 if sliding[i] else 512
        out.norms(at, width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        out.norms(at, 1, "layer_output_scale")
        for name in ("attn_q_norm", "attn_k_norm"):  # these carry the attention's scale
            out.constant(f"{at}{name}.weight", head, value=head**-0.25)
        out.matrix(at + "attn_q", heads * head, width)
        out.matrix(at + "attn_k", kv[i] * head, width)
        if sliding[i]:
            out.matrix(at + "attn_v", kv[i] * head, width, kind=T.Q6_K)
        out.matrix(at + "attn_output", width, heads * head)
        feed_forward(out, i, "", width, ffn)
        if experts:
            out.norms(at, width, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
            out.matrix(at + "ffn_gate_inp", experts, width, kind=T.F32)
            out.constant(at + "ffn_gate_inp.scale", width, value=width**0.5)
            out.matrix(at + "ffn_gate_up_exps", experts, 2 * 704, width)
            out.matrix(at + "ffn_down_exps", experts, width, 704)
            out.constant(at + "ffn_down_exps.scale", experts)
    return out
