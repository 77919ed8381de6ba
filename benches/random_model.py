"""A small mixture of experts or a small hybrid with random weights, in F16, for measuring speed.

benches/random_model.py qwen3moe|lfm2|qwen35 GGUF_WITH_A_VOCABULARY OUT [SHARE]

The last writes its vocabulary in order, and has a multi-token head that is sure of each guess and right in SHARE of them.
"""

import sys
from typing import Any

import numpy
from gguf import GGUFReader, GGUFWriter

WIDTH, HEAD, HEADS, SHARED, LAYERS = 1024, 128, 8, 2, 8
EXPERTS, USED, NARROW, WIDE = 32, 4, 512, 4096
Shapes = dict[str, tuple[int, ...]]
ATTENTION: Shapes = {
    **dict.fromkeys(["attn_q", "attn_output"], (WIDTH, WIDTH)),
    **dict.fromkeys(["attn_k", "attn_v"], (SHARED * HEAD, WIDTH)),
    **dict.fromkeys(["attn_q_norm", "attn_k_norm"], (HEAD,)),
}
CONVOLUTION: Shapes = {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": (WIDTH, WIDTH),
}
DENSE: Shapes = {"ffn_gate": (WIDE, WIDTH), "ffn_up": (WIDE, WIDTH), "ffn_down": (WIDTH, WIDE)}
ROUTED: Shapes = {
    **dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], (EXPERTS, NARROW, WIDTH)),
    "ffn_down_exps": (EXPERTS, WIDTH, NARROW),
    "ffn_gate_inp": (EXPERTS, WIDTH),
}
DELTA: Shapes = {
    **dict.fromkeys(["ssm_alpha", "ssm_beta"], (2 * HEADS, WIDTH)),
    **dict.fromkeys(["ssm_dt.bias", "ssm_a"], (2 * HEADS,)),
    "attn_qkv": (6 * WIDTH, WIDTH),
    "attn_gate": (2 * WIDTH, WIDTH),
    "ssm_conv1d": (6 * WIDTH, 4),
    "ssm_norm": (HEAD,),
    "ssm_out": (WIDTH, 2 * WIDTH),
}
DELTA_LAYERS = 24
DELTA_COUNTS = {
    "block_count": DELTA_LAYERS + 1,
    "nextn_predict_layers": 1,
    "full_attention_interval": 4,
    "rope.dimension_count": 64,
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 2 * WIDTH,
    "ssm.state_size": HEAD,
    "ssm.time_step_rank": 2 * HEADS,
    "ssm.group_count": 2 * HEADS,
}
RANDOM = numpy.random.default_rng(1)


def noise(shape: tuple[int, ...]) -> Any:
    return (RANDOM.random(shape, numpy.float32) - 0.5) / 8 + (len(shape) == 1)


def layer_shapes(architecture: str, attends: bool) -> Shapes:
    if architecture == "qwen35":
        mixing = {**ATTENTION, "attn_q": (2 * WIDTH, WIDTH)} if attends else DELTA
        return {**mixing, **DENSE, "post_attention_norm": (WIDTH,)}
    forward = DENSE if architecture == "lfm2" else ROUTED
    return {**(ATTENTION if attends else CONVOLUTION), **forward, "ffn_norm": (WIDTH,)}


def recital(words: int, share: float) -> dict[str, Any]:
    """Embeddings so large that the layers barely move them, and outputs that take each to the next token."""
    rows, head = noise((words, WIDTH)), f"blk.{DELTA_LAYERS}.nextn"
    guessed, wrong = numpy.roll(rows, 1, 0), numpy.flatnonzero(RANDOM.random(words) >= share)
    guessed[wrong] = guessed[numpy.roll(wrong, 1)]
    return {
        "token_embd": 1e4 * rows,
        "output": numpy.roll(rows, 1, 0),
        f"{head}.shared_head_head": guessed,
        f"{head}.eh_proj": 1e2 * numpy.eye(WIDTH, 2 * WIDTH),
        **{f"{head}.{name}": noise((WIDTH,)) for name in ["enorm", "hnorm"]},
    }


def main(architecture: str, source: str, out: str, share: str = "0.8") -> None:
    writer, fields = GGUFWriter(out, architecture), GGUFReader(source).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[1] if field.types[1:] else None)
    counts = {"block_count": LAYERS, "context_length": 32768, "embedding_length": WIDTH, "feed_forward_length": WIDE}
    routed = {"expert_count": EXPERTS, "expert_used_count": USED, "expert_feed_forward_length": NARROW}
    counts |= {"lfm2": {"shortconv.l_cache": 3}, "qwen3moe": routed, "qwen35": DELTA_COUNTS}[architecture]
    for key, count in {**counts, "attention.head_count": HEADS}.items():
        writer.add_uint32(f"{architecture}.{key}", count)
    layers = range(counts["block_count"])
    attends = [architecture == "qwen3moe" or layer % 4 == 3 or layer == DELTA_LAYERS for layer in layers]
    writer.add_head_count_kv([SHARED * one for one in attends] if architecture == "lfm2" else SHARED)
    writer.add_layer_norm_rms_eps(1e-5)
    words = len(fields["tokenizer.ggml.tokens"].data)
    tensors = {"token_embd": noise((words, WIDTH))}
    tensors["token_embd_norm" if architecture == "lfm2" else "output_norm"] = noise((WIDTH,))
    if architecture == "qwen35":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        tensors |= recital(words, float(share))
    for layer, one in enumerate(attends):
        shapes = {**layer_shapes(architecture, one), "attn_norm": (WIDTH,)}
        tensors |= {f"blk.{layer}.{name}": noise(shape) for name, shape in shapes.items()}
    for name, numbers in tensors.items():
        # A state decays only where `ssm_a` is negative.
        numbers = -numbers if name.endswith("ssm_a") else numbers
        whole = name if name.endswith(("ssm_a", ".bias")) else f"{name}.weight"
        writer.add_tensor(whole, numbers.astype("f2" if numbers.size > 10**5 else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main(*sys.argv[1:])
