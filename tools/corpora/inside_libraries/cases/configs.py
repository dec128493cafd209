"""The settings of tiny transformers models."""

from cases.kit import fixed

LM = "AutoModelForCausalLM"
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
POSITIONS = {"max_position_embeddings": 64}
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}

ENCODER = LAYERS | {"vocab_size": 64, "intermediate_size": 32}
DECODER = ENCODER | POSITIONS | TOKEN_IDS | {"num_key_value_heads": 2}
VISION = LAYERS | {"intermediate_size": 32, "image_size": 16, "patch_size": 8}
GPT2 = {"vocab_size": 64, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
OPT = LAYERS | POSITIONS | {"vocab_size": 64, "ffn_dim": 32, "num_hidden_layers": 2}
ROBERTA = ENCODER | POSITIONS | {"id2label": {0: "no", 1: "maybe", 2: "yes"}}
DISTILBERT = dict(POSITIONS, vocab_size=64, dim=16, hidden_dim=32, n_layers=1, n_heads=2)
T5 = {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
BART = TOKEN_IDS | {
    "vocab_size": 64, "d_model": 16, "decoder_start_token_id": 1,
    "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32,
    "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 32,
}  # fmt: skip
WHISPER = dict(BART, num_mel_bins=8, max_source_positions=10, max_target_positions=32)
WAV2VEC2 = ENCODER | {
    "conv_dim": [8, 8], "conv_stride": [4, 4], "conv_kernel": [8, 8],
    "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2,
}  # fmt: skip
DEBERTA = ENCODER | {
    "relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False, "num_labels": 5,
}  # fmt: skip
MODERNBERT = ENCODER | TOKEN_IDS | {
    "num_hidden_layers": 2, "local_attention": 8, "cls_token_id": 1, "sep_token_id": 2,
    "global_rope_theta": 1e3, "local_rope_theta": 100.0, "reference_compile": False,
}  # fmt: skip
QWEN2_MOE = DECODER | {
    "num_experts": 2, "num_experts_per_tok": 1,
    "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8,
}  # fmt: skip
CLIP = {"text_config": dict(ENCODER, eos_token_id=2), "vision_config": VISION, "projection_dim": 8}
RESNET = {
    "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic",
    "num_labels": 4,
}  # fmt: skip
SWIN = {
    "image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2],
    "window_size": 4,
}  # fmt: skip

SHORT_CONTEXT = {"original_max_position_embeddings": 16}
YARN = dict(SHORT_CONTEXT, type="yarn", factor=4.0)
LLAMA3 = SHORT_CONTEXT | {
    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
}  # fmt: skip
LONGROPE = {
    "type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [1.5, 3.0, 6.0, 9.0],
}  # fmt: skip


def build(model_type, settings, auto="AutoModel"):
    import transformers

    config = transformers.AutoConfig.for_model(model_type, **settings)
    return fixed(getattr(transformers, auto).from_config(config))
