"""Models' folders with a tokenizer or a processor, and those of sentence-transformers."""

import numpy as np

from cases import faults
from cases.configs import DECODER, DISTILBERT, ENCODER, OPT, VISION, build
from cases.kit import add, fixed, numbers

TEXT = "the quick brown fox jumps over a lazy dog, twice."
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CHAT = "{% for m in messages %}<{{ m['role'] }}>{{ m['content'] }}{% endfor %}"
NAMED_CHATS = {"default": CHAT, "tool_use": "tools: {{ messages[0]['content'] }}"}
SETTINGS = {
    "bert": ENCODER,
    "distilbert": DISTILBERT,
    "llama": DECODER,
    "qwen2": DECODER,
    "opt": OPT,
}


def trained(kind):
    import tokenizers
    from tokenizers import decoders, models, pre_tokenizers, trainers

    if kind == "bpe":
        made, trainer = tokenizers.Tokenizer(models.BPE()), trainers.BpeTrainer
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.decoder = decoders.ByteLevel()
    elif kind == "unigram":
        made, trainer = tokenizers.Tokenizer(models.Unigram()), trainers.UnigramTrainer
        made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    else:
        made, trainer = tokenizers.Tokenizer(models.WordPiece()), trainers.WordPieceTrainer
        made.pre_tokenizer, made.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        made.normalizer = tokenizers.normalizers.BertNormalizer()
        made.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    training = trainer(special_tokens=SPECIAL_TOKENS, vocab_size=60, show_progress=False)
    made.train_from_iterator([TEXT] * 4, training)
    return made


def tokenizer(
    name, kind, model_type, cls="PreTrainedTokenizerFast", prepare=None, ask=None, fault=None
):
    """Both the model and the tokenizer are loaded. `ask` gets one more text from the tokenizer."""

    def save(path):
        import transformers

        build(model_type, SETTINGS[model_type]).save_pretrained(path)
        tokens = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
        made = getattr(transformers, cls)(tokenizer_object=trained(kind), **tokens)
        if prepare:
            prepare(made)
        made.save_pretrained(path)

    def use(path):
        import transformers

        transformers.AutoModel.from_pretrained(path)
        loaded = transformers.AutoTokenizer.from_pretrained(path)
        ids = loaded(TEXT, add_special_tokens=False)["input_ids"]
        text = loaded.decode(ids) + (ask(loaded) if ask else "")
        return ids + [ord(character) for character in text]

    add(name, "tokenizers", "transformers", save, use, fault=fault)


def chat_prompt(loaded, **options):
    messages = [{"role": "user", "content": "hi"}]
    return loaded.apply_chat_template(messages, tokenize=False, **options)


def add_token_and_pad_left(made):
    made.add_tokens(["<tool>"])
    made.init_kwargs["padding_side"] = "left"


def save_processor(path):
    import transformers

    settings = {"text_config": ENCODER, "vision_config": VISION, "projection_dim": 8}
    build("blip", settings).save_pretrained(path)
    images = transformers.BlipImageProcessor(
        size={"height": 16, "width": 16}, image_mean=[0.2] * 3, image_std=[0.4] * 3
    )
    words = transformers.BertTokenizerFast(tokenizer_object=trained("wordpiece"))
    transformers.BlipProcessor(images, words).save_pretrained(path)


def use_processor(path):
    import transformers
    from PIL import Image

    transformers.AutoModel.from_pretrained(path)
    processor = transformers.AutoProcessor.from_pretrained(path)
    picture = Image.fromarray((np.arange(768) % 251).astype("uint8").reshape(16, 16, 3))
    return numbers(processor(images=picture, return_tensors="pt")["pixel_values"])


def sentences(name, pooling_mode, has_dense=False):
    def save(path):
        import transformers
        from sentence_transformers import SentenceTransformer, models

        build("bert", ENCODER).save_pretrained("bert")
        words = transformers.BertTokenizerFast(tokenizer_object=trained("wordpiece"))
        words.save_pretrained("bert")
        modules = [models.Transformer("bert", max_seq_length=32)]
        modules.append(models.Pooling(16, pooling_mode=pooling_mode))
        if has_dense:
            modules.append(fixed(models.Dense(16, 8)))
        SentenceTransformer(modules=[*modules, models.Normalize()]).save(path)

    def use(path):
        from sentence_transformers import SentenceTransformer

        return numbers(SentenceTransformer(path).encode([TEXT], convert_to_tensor=True))

    add(name, "sentence-transformers", "transformers sentence_transformers", save, use)


tokenizer("tokenizer_bpe", "bpe", "bert")
tokenizer("tokenizer_unigram", "unigram", "distilbert")
tokenizer("tokenizer_wordpiece", "wordpiece", "bert", "BertTokenizerFast")
tokenizer("tokenizer_byte_llama", "bpe", "llama", "LlamaTokenizerFast")
tokenizer(
    "tokenizer_extra", "wordpiece", "bert", "BertTokenizerFast",
    prepare=lambda made: made.add_special_tokens({"additional_special_tokens": ["[SEQ]"]}),
    ask=lambda loaded: " ".join(loaded.tokenize("a [SEQ]")),
)  # fmt: skip
tokenizer(
    "tokenizer_added_left", "bpe", "opt", "GPT2TokenizerFast",
    prepare=add_token_and_pad_left,
    ask=lambda loaded: str(loaded(["a <tool>", TEXT], padding=True)["input_ids"][0]),
)  # fmt: skip
tokenizer(
    "tokenizer_chat", "wordpiece", "bert", "BertTokenizerFast",
    prepare=lambda made: setattr(made, "chat_template", CHAT),
    ask=chat_prompt,
)  # fmt: skip
tokenizer(
    "tokenizer_named_chats", "bpe", "qwen2",
    prepare=lambda made: setattr(made, "chat_template", NAMED_CHATS),
    ask=lambda loaded: chat_prompt(loaded, chat_template="tool_use"),
)  # fmt: skip
tokenizer(
    "fault_no_vocabulary", "wordpiece", "distilbert", "DistilBertTokenizerFast",
    fault=faults.remove("tokenizer.json", "vocab.txt"),
)  # fmt: skip
add("processor_blip", "tokenizers", "transformers", save_processor, use_processor)

sentences("sentences_mean", "mean")
sentences("sentences_dense", "cls", has_dense=True)
