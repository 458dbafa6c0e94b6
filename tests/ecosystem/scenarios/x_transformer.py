import torch
from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper, XTransformer

from tests.ecosystem.recording import fill, record, record_training

tokens = torch.arange(2 * 12).reshape(2, 12) ** 2 % 50
VARIANTS = {
    "plain": {},
    "rotary": {"rotary_pos_emb": True, "attn_flash": True, "attn_kv_heads": 2, "use_rmsnorm": True},
    "alibi": {"alibi_pos_bias": True, "ff_glu": True, "attn_qk_norm": True},
    "relative": {"rel_pos_bias": True, "attn_num_mem_kv": 2, "attn_pre_talking_heads": True},
}
for name, options in VARIANTS.items():
    layers = Decoder(dim=64, depth=2, heads=4, **options)
    model = AutoregressiveWrapper(
        fill(TransformerWrapper(num_tokens=50, max_seq_len=32, attn_layers=layers), 0.3)
    )
    record(f"{name}: logits", model.net(tokens))
    record(f"{name}: loss", model(tokens))
    record(f"{name}: generated", model.generate(tokens[:, :4], 6, temperature=0.0))

sizes = {"num_tokens": 50, "depth": 1, "heads": 2, "max_seq_len": 16}
model = XTransformer(dim=32, **{f"{side}_{key}": sizes[key] for side in ("enc", "dec") for key in sizes})
record_training(fill(model, 0.3), lambda model: model(tokens, tokens.flip(1), mask=tokens != 1), lr=1e-2)
