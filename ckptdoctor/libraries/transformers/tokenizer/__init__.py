"""transformers' tokenizers and processors: in a model's folder, or in a folder of their own."""

import os
from collections.abc import Collection

from ckptdoctor.formats import small_files
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.libraries import tokenizers
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library

LIBRARY = Library("transformers", __name__)
SETTINGS, TOKENIZER = "tokenizer_config.json", tokenizers.FILE_NAME
TOKEN_MAP, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
WORDS, VOCABULARY, MERGES = "vocab.txt", "vocab.json", "merges.txt"
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
VIDEO_PROCESSOR = "video_preprocessor_config.json"
TEMPLATE, PROCESSOR_TEMPLATE = "chat_template.jinja", "chat_template.json"
NAMED_TEMPLATES = "additional_chat_templates"
TEXT_VOCABULARIES = (WORDS, VOCABULARY, MERGES)
PROCESSOR_FILES = (PREPROCESSOR, PROCESSOR, VIDEO_PROCESSOR)


def _names_a_processor(folder: str) -> bool:
    """Other programs call their settings `processor_config.json` too."""
    try:
        with small_files.Flaws().noting(PROCESSOR):
            return "processor_class" in small_files.json_object(os.path.join(folder, PROCESSOR))
    except Unreadable:
        pass
    return False


def _matches(folder: str, names: Collection[str]) -> bool:
    if SETTINGS in names or PREPROCESSOR in names:
        return True
    return PROCESSOR in names and _names_a_processor(folder)


LAYOUT = FolderLayout(
    _matches,
    LIBRARY.lazy("read.read"),
    holds_tensors=False,
    gets_own_verdict=lambda name: name != TOKENIZER,
)
# For a model's folder and the names in it: a list with the `Part("", ...)`, or an empty one.
read_parts = LIBRARY.lazy("read.read_parts")
