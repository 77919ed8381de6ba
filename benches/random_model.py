"""A small mixture of experts or a small hybrid with random weights, in F16, for measuring speed.

benches/random_model.py qwen3moe|lfm2 GGUF_WITH_A_VOCABULARY OUT
"""

import sys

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


def main(architecture: str, source: str, out: str) -> None:
    is_hybrid, writer, fields = architecture == "lfm2", GGUFWriter(out, architecture), GGUFReader(source).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[1] if field.types[1:] else None)
    attends = [not is_hybrid or layer % 4 == 3 for layer in range(LAYERS)]
    counts = {"block_count": LAYERS, "context_length": 32768, "embedding_length": WIDTH, "feed_forward_length": WIDE}
    routed = {"expert_count": EXPERTS, "expert_used_count": USED, "expert_feed_forward_length": NARROW}
    own = {"shortconv.l_cache": 3} if is_hybrid else routed
    for key, count in {**counts, **own, "attention.head_count": HEADS}.items():
        writer.add_uint32(f"{architecture}.{key}", count)
    writer.add_head_count_kv([SHARED * one for one in attends])
    writer.add_layer_norm_rms_eps(1e-5)
    shapes: Shapes = {"token_embd": (len(fields["tokenizer.ggml.tokens"].data), WIDTH)}
    shapes["token_embd_norm" if is_hybrid else "output_norm"] = (WIDTH,)
    for layer, one in enumerate(attends):
        parts = {**(ATTENTION if one else CONVOLUTION), **(DENSE if is_hybrid else ROUTED)}
        parts.update(attn_norm=(WIDTH,), ffn_norm=(WIDTH,))
        shapes.update({f"blk.{layer}.{name}": shape for name, shape in parts.items()})
    random = numpy.random.default_rng(1)
    for name, shape in shapes.items():
        numbers = (random.random(shape, numpy.float32) - 0.5) / 8 + (len(shape) == 1)
        writer.add_tensor(f"{name}.weight", numbers.astype("f2" if numbers.size > 10**5 else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main(*sys.argv[1:])
