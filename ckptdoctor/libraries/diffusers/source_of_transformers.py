"""What kind of class a pipeline's component of transformers is, by the source of that library."""

import re
from typing import Any

from ckptdoctor.environments.constructors import standard
from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Class,
    Undecided,
    Value,
    stand_in_class,
)
from ckptdoctor.environments.finder import ModulePath

TOKENIZER, IMAGES = "PreTrainedTokenizerBase", "ImageProcessingMixin"
SLOW_TOKENIZERS = ("PreTrainedTokenizer", "PythonBackend", "SentencePieceBackend")
# The bases that are not read, each with the kind that the rules know it by.
KINDS = {
    **dict.fromkeys((*SLOW_TOKENIZERS, "PreTrainedTokenizerFast", "TokenizersBackend"), TOKENIZER),
    **dict.fromkeys(("BaseImageProcessor", "BaseImageProcessorFast", "TorchvisionBackend"), IMAGES),
    "PreTrainedModel": "PreTrainedModel",
    "GenerationMixin": "GenerationMixin",
    "FeatureExtractionMixin": "FeatureExtractionMixin",
    "ProcessorMixin": "ProcessorMixin",
}
# By a word in a class's name: how the name of its module starts.
MODULES = {
    "Tokenizer": "tokenization_",
    "ImageProcessor": "image_processing_",
    "FeatureExtractor": "feature_extraction_",
    "Processor": "processing_",
    "": "modeling_",
}


class _Source(Objects):
    def stand_in(self, name: str) -> Value:
        return stand_in_class(name, stand_in_class(KINDS[name])) if name in KINDS else ABSENT


def _modules_for(source: _Source, name: str) -> list[str]:
    """A class's name starts with that of its package, as `XLMRobertaModel` with `xlm_roberta`."""
    models = source.find_module("transformers.models")
    start = next(MODULES[word] for word in MODULES if word in name)
    found = []
    for folder in models.folders if models else ():
        for package in sorted(folder.names(), key=len, reverse=True):
            if package.isidentifier() and name.lower().startswith(package.replace("_", "")):
                for file in sorted(folder.child(package).names()):
                    if re.fullmatch(rf"{start}(?!tf_|flax_)\w+\.py", file):
                        found.append(f"transformers.models.{package}.{file[:-3]}")
    return found


def describe(folder: ModulePath, name: str) -> dict[str, Any]:
    source = _Source("transformers", folder)
    source.outside = standard.stand_ins(source)
    for module in _modules_for(source, name):
        cls = source.in_scope(source.module(module).scope, name)
        if type(cls) is Class:
            is_slow = cls.derives_from(*SLOW_TOKENIZERS)
            files = source.attribute(cls, "vocab_files_names", {}) if is_slow else {}
            return {"bases": [each.name for each in cls.lineage], "vocabulary": [*files.values()]}
    raise Undecided(f"{name} was not found")
