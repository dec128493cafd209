"""The folders of transformers models, read with `from_pretrained`."""

from cases import configs, faults
from cases.configs import DECODER, DISTILBERT, ENCODER, LM, OPT, ROBERTA, VISION, build
from cases.kit import IDS, add, fixed, numbers, wave

CLASSIFIER = "AutoModelForSequenceClassification"
TWO_TEXTS = {"input_ids": IDS, "decoder_input_ids": IDS}
PICTURE = {"pixel_values": wave(1, 3, 16, 16)}
SPEECH = {"input_features": wave(1, 8, 20), "decoder_input_ids": IDS}
CAPTIONS = {"input_ids": IDS.reshape(3, 8), "pixel_values": wave(2, 3, 16, 16)}


def model(name, model_type, settings, auto="AutoModel", inputs=None, fault=None, **saving):
    def save(path):
        build(model_type, settings, auto).save_pretrained(path, **saving)

    def use(path):
        import transformers

        loaded = getattr(transformers, auto).from_pretrained(path).float().eval()
        return numbers(loaded(**(inputs or {"input_ids": IDS}))[0])

    add(name, "transformers", "transformers", save, use, fault=fault)


def decoder(name, model_type, fault=None, **changes):
    model(name, model_type, DECODER | changes, LM, fault=fault)


def save_llava(path):
    import transformers

    config = transformers.LlavaConfig(
        text_config=dict(DECODER, model_type="llama", rope_theta=5e5),
        vision_config=dict(VISION, model_type="clip_vision_model"),
        image_token_index=63,
        vision_feature_layer=-1,
        image_seq_length=4,
    )
    fixed(transformers.LlavaForConditionalGeneration(config)).save_pretrained(path)


def use_llava(path):
    import transformers

    loaded = transformers.LlavaForConditionalGeneration.from_pretrained(path).eval()
    return numbers(loaded(input_ids=IDS)[0])


model("bert", "bert", ENCODER)
model("bert_sharded", "bert", ENCODER, max_shard_size="20KB")
model("roberta_classifier", "roberta", ROBERTA, CLASSIFIER)
model("distilbert_masked", "distilbert", DISTILBERT, "AutoModelForMaskedLM")
model("deberta_tagger", "deberta-v2", configs.DEBERTA, "AutoModelForTokenClassification")
model("modernbert_theta", "modernbert", configs.MODERNBERT)
model("t5", "t5", configs.T5, inputs=TWO_TEXTS)
model("bart", "bart", configs.BART | configs.POSITIONS, "AutoModelForSeq2SeqLM", TWO_TEXTS)
model("whisper", "whisper", configs.WHISPER, "AutoModelForSpeechSeq2Seq", SPEECH)
model("wav2vec2", "wav2vec2", configs.WAV2VEC2, inputs={"input_values": wave(1, 400)})
model("vit", "vit", dict(VISION, patch_size=4), inputs=PICTURE)
model("resnet", "resnet", configs.RESNET, "AutoModelForImageClassification", PICTURE)
model("swin", "swin", configs.SWIN, inputs=PICTURE)
model("clip", "clip", configs.CLIP, inputs=CAPTIONS)
add("llava_theta", "transformers", "transformers", save_llava, use_llava)

model("gpt2", "gpt2", configs.GPT2, LM)
model("gptj", "gptj", dict(configs.GPT2, rotary_dim=4), LM)
model("gpt_neox", "gpt_neox", dict(ENCODER | configs.POSITIONS, rotary_pct=0.5), LM)
model("opt", "opt", OPT, LM)
model("bloom", "bloom", {"vocab_size": 64, "hidden_size": 16, "n_layer": 1, "n_head": 2}, LM)
model("falcon", "falcon", dict(configs.LAYERS, vocab_size=64), LM)
model("qwen2_moe", "qwen2_moe", configs.QWEN2_MOE, LM)
decoder("llama", "llama")
decoder("llama_theta", "llama", rope_theta=5e5)
decoder("llama_scaled", "llama", rope_theta=5e5, rope_scaling=configs.LLAMA3)
decoder("llama_head_dim", "llama", head_dim=16)
decoder("mistral", "mistral", sliding_window=4)
decoder("mixtral", "mixtral", num_local_experts=2, num_experts_per_tok=1)
decoder("qwen2", "qwen2", rope_theta=1e6, tie_word_embeddings=True)
decoder("qwen2_scaled_yarn", "qwen2", rope_scaling=configs.YARN)
decoder(
    "qwen2_window",
    "qwen2",
    num_hidden_layers=2,
    use_sliding_window=True,
    sliding_window=4,
    max_window_layers=1,
)
decoder("qwen3", "qwen3", head_dim=8)
decoder("gemma", "gemma", head_dim=8)
decoder(
    "gemma2", "gemma2", num_hidden_layers=2, head_dim=8, sliding_window=8, query_pre_attn_scalar=8
)
decoder("phi", "phi", hidden_size=32, partial_rotary_factor=0.25)
decoder("phi3_scaled", "phi3", rope_scaling=configs.LONGROPE, **configs.SHORT_CONTEXT)

model("fault_other_vocabulary", "bert", ENCODER, fault=faults.change_config(vocab_size=70))
model("fault_more_layers", "bert", ENCODER, fault=faults.change_config(num_hidden_layers=2))
model("fault_fewer_layers", "opt", OPT, LM, fault=faults.change_config(num_hidden_layers=1))
model("fault_compiled_keys", "bert", ENCODER, fault=faults.prefix_keys("_orig_mod."))
model(
    "fault_module_prefix", "distilbert", DISTILBERT, CLASSIFIER, fault=faults.prefix_keys("module.")
)
model("fault_empty_tensors", "bert", ENCODER, fault=faults.empty_tensors())
model("fault_missing_head", "roberta", ROBERTA, CLASSIFIER, fault=faults.drop_keys("classifier."))
model(
    "fault_missing_shard",
    "opt",
    OPT,
    LM,
    fault=faults.remove("*-00002-of-*"),
    max_shard_size="12KB",
)
model("fault_no_weights", "distilbert", DISTILBERT, fault=faults.remove("*.safetensors", "*.bin"))
decoder(
    "fault_untied_head",
    "qwen2",
    faults.change_config(tie_word_embeddings=False),
    tie_word_embeddings=True,
)
