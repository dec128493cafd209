"""transformers, as far as the load of a tokenizer or a processor goes through it."""

import bisect
import fnmatch
import functools
import re
from collections.abc import Iterator

from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Raised,
    SourceModule,
    Super,
    Undecided,
    Value,
    do_nothing,
    first_argument,
    stand_in_class,
)
from ckptdoctor.libraries.common.source_files import source_text
from ckptdoctor.libraries.common.source_loads import FOLDER, FolderLoad, Record, returning
from ckptdoctor.libraries.transformers import CONFIG, registered_names
from ckptdoctor.libraries.transformers.tokenizer import source_backend
from ckptdoctor.libraries.transformers.tokenizer.source_backend import AddedToken, Backend

# By a word in a class's name, how the files that may hold it start.
FILES = {
    "Tokenizer": "tokenization_",
    "Backend": "tokenization_",
    "ImageProcess": "image_processing_",
    "VideoProcess": "video_processing_",
    "FeatureExtract": "feature_extraction_",
    "Processor": "processing_",
}
NEED_TORCHVISION = ("TorchvisionBackend", "BaseImageProcessorFast", "BaseVideoProcessor")
CONFIG_CLASS = stand_in_class("PreTrainedConfig")
_OTHER_CONFIG = stand_in_class("another config")


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


class Preprocessing(FolderLoad):
    def __init__(self, surroundings: Surroundings, has_unlisted: bool) -> None:
        super().__init__(surroundings, "transformers", has_unlisted)
        self.chosen: Class | None = None  # the class of tokenizer whose files were last looked for
        self.needs_config = False
        configs = stand_in_class("AutoConfig", from_pretrained=self._config)
        mapping = stand_in_class(
            "_LazyAutoMapping",
            __init__=lambda made, configs, names: made.entries.update(names),
            __contains__=lambda made, cls: getattr(cls, "name", None) in made.entries,
            __getitem__=self._mapped,
            get=lambda made, cls, default: self._mapped(made, cls, default),
            _extra_content={},
        )
        CONFIG_CLASS.scope.names["from_pretrained"] = lambda *_, **__: self._any_config()
        self.replaced |= {
            "AutoConfig": configs,
            "PretrainedConfig": CONFIG_CLASS,
            "PreTrainedConfig": CONFIG_CLASS,
            "EncoderDecoderConfig": stand_in_class("encoder-decoder"),
            "CONFIG_MAPPING_NAMES": UNKNOWN,
            "_LazyAutoMapping": mapping,
            "config_class_to_model_type": first_argument,
            "model_type_to_module_name": first_argument,
            "cached_file": self._cached_file,
            "get_file_from_repo": functools.partial(self._cached_file, may_be_missing=True),
            "requires_backends": self._require,
            "transformers_module": self.module("transformers"),
            "PushToHubMixin": stand_in_class("PushToHubMixin"),
            "Trie": stand_in_class("Trie", __init__=do_nothing, add=do_nothing, _tokens=set()),
            "import_protobuf": returning(UNKNOWN),
            "mel_filter_bank": returning(UNKNOWN),
            "window_function": returning(UNKNOWN),
            **dict.fromkeys(("resolve_revision", "extract_commit_hash"), do_nothing),
            **dict.fromkeys(
                (
                    "is_offline_mode",
                    "is_remote_url",
                    "is_timm_local_checkpoint",
                    "is_torchvision_greater_or_equal",
                    "resolve_trust_remote_code",
                ),
                returning(False),
            ),
        }
        self.outside |= {
            "AddedToken()": AddedToken,
            "Backend()": Backend,
            "huggingface_hub.is_offline_mode": returning(False),
            "pathlib.Path": returning(Record(is_dir=returning(False))),
            "fnmatch.fnmatch": fnmatch.fnmatch,
            "sys.modules": {},
            "regex.compile": returning(UNKNOWN),
            "bisect.bisect_left": bisect.bisect_left,
            "__import__": lambda name, fromlist: self.module(name),
            "hash": hash,
            "chr": chr,
            "ord": ord,
            "repr": str,
            "vars": lambda cls: {},
            "pickle.dumps": lambda step: Record(step=step),
            "pickle.loads": lambda pickled: pickled.step,
            "base64.b64decode": first_argument,
            "sentencepiece.SentencePieceProcessor": self._no_sentencepiece_model,
        }

    @staticmethod
    def _no_sentencepiece_model(**options: Value) -> None:
        raise Raised("TypeError", "sentencepiece is given no file")

    def _require(self, user: Value, packages: str | list[str]) -> None:
        for name in [packages] if isinstance(packages, str) else packages:
            if not self.has_package(name):
                raise Raised("ImportError", f"it requires {name}")

    def _cached_file(self, folder: str, filename: str, **options: Value) -> str | None:
        if folder != FOLDER or options.get("subfolder"):
            raise Undecided("it reads another folder")
        if filename in self.files:
            return f"{FOLDER}/{filename}"
        is_needed = options.get("_raise_exceptions_for_missing_entries", True)
        if is_needed and not options.get("may_be_missing"):
            raise Raised("OSError", f"{FOLDER} does not appear to have a file named {filename}")
        return None

    def _any_config(self) -> Instance:
        """Its class has the name of its model type."""
        stored = {"model_type": "", "tokenizer_class": None} | self.files.get(CONFIG, {})
        if stored["model_type"] == "encoder-decoder":
            raise Undecided("the config has an encoder and a decoder")
        return Instance(stand_in_class(stored["model_type"], CONFIG_CLASS), stored)

    def _config(self, *arguments: Value, **named: Value) -> Instance:
        types = registered_names.model_types(self.folder)
        if types is None:
            raise Undecided("its model types were not found")
        if self.files.get(CONFIG, {}).get("model_type") not in types:
            self.needs_config = CONFIG in self.files
            raise Raised("ValueError", f"Unrecognized model in {FOLDER}")
        return self._any_config()

    def _mapped(self, mapping: Instance, cls: Class, default: Value = ABSENT) -> Value:
        def found(names: Value) -> Value:
            if isinstance(names, dict):
                return {key: found(name) for key, name in names.items()}
            if isinstance(names, tuple):
                return tuple(map(found, names))
            return names and self.attribute(self.module("transformers"), names)

        if cls.name not in mapping.entries and default is not ABSENT:
            return default
        return found(mapping.entries[cls.name])

    def module(self, name: str) -> Value:
        if name.startswith("tokenizers.") and (found := source_backend.stand_in(name, self)):
            return found
        if re.fullmatch(r"transformers\.models\.[^.]+", name):
            name = "transformers"  # both are lazy, and lead to the same classes
        if name == "transformers":
            return self.modules.setdefault(name, SourceModule(name, is_package=True))
        return super().module(name)

    def _places(self, name: str, start: str) -> Iterator[str]:
        """The modules that may have a class: by its name, and by the types mapped to it."""
        if name.startswith(("PreTrained", "Base")) or name.endswith(("Backend", "Mixin")):
            files = (each for each in sorted(self.folder.names()) if each.startswith(start))
            yield from (each.removesuffix(".py") for each in files)
            return
        models = self.folder.child("models")
        folders = [each for each in models.names() if _letters(name).startswith(_letters(each))]
        folders.sort(key=len, reverse=True)
        yield from self._files_in(folders, start)
        auto = models.child("auto")
        text = source_text(auto.child(f"{start}auto.py")) + source_text(
            auto.child("auto_mappings.py")
        )
        types = re.findall(rf'\(\s*"([\w.-]+)",(?:[^()]|\(\)|\(\s*(?="[A-Z]))*?"{name}"', text)
        wanted = {_letters(each) for each in types}
        others = [each for each in models.names() if _letters(each) in wanted]
        yield from self._files_in(sorted(others), start)
        if f'"{name}"' in text and not others:
            raise Undecided(f"{name} is listed, and its file was not found")

    def _files_in(self, folders: list[str], start: str) -> Iterator[str]:
        for folder in folders:
            for file in sorted(self.folder.child("models", folder).names(), key=len):
                if file.startswith(start):
                    yield f"models.{folder}.{file.removesuffix('.py')}"

    def exported(self, name: str) -> Value:
        """What `transformers.NAME` is, or ABSENT."""
        start = next((start for word, start in FILES.items() if word in name), None)
        if start is None or not name.isidentifier():
            raise Undecided(f"{name} is not followed")
        for place in self._places(name, start):
            source = self.source_of(f"transformers.{place}")
            if re.search(rf"^(class {name}\b|{name} = )".encode(), source, re.MULTILINE):
                cls = self.attribute(super().module(f"transformers.{place}"), name)
                if cls.derives_from(*NEED_TORCHVISION) and not self.has_package("torchvision"):
                    return self._placeholder(name, "torchvision")
                return cls
        return self._alias(name)

    def _placeholder(self, name: str, package: str) -> Class:
        """What a release exports in place of a class whose package is missing."""

        def refuse(*arguments: Value, **named: Value) -> None:
            self._require(name, package)

        return stand_in_class(name, is_dummy=True, from_dict=refuse, from_pretrained=refuse)

    def _alias(self, name: str) -> Value:
        """Source: `_LazyModule.__getattr__` of transformers 5."""
        if "SLOW_TO_FAST_CONVERTERS" not in source_text(
            self.folder.child("utils", "import_utils.py")
        ):
            return ABSENT
        if name.endswith("Fast"):
            return self.exported(name.removesuffix("Fast"))
        converters = source_text(self.folder.child("convert_slow_tokenizer.py"))
        found = re.search(rf'"{name}": (\w+)Converter', converters)
        if found and name == f"{found[1]}Tokenizer":
            raise Undecided(f"{name} may stand for another class")
        return self.exported(f"{found[1]}Tokenizer") if found else ABSENT

    def _backend_from_file(self, path: str) -> Backend:
        return Backend.from_str(self.open(path).read())

    def in_module(self, module: SourceModule, name: str) -> Value:
        if module.name == "transformers":
            found = self.stand_in(name)
            return self.exported(name) if found is ABSENT else found
        return super().in_module(module, name)

    def attribute(self, owner: Value, name: str, default: Value = ABSENT) -> Value:
        if owner is Backend:
            return {"from_str": Backend.from_str, "from_file": self._backend_from_file}[name]
        if type(owner) is Instance and name in ("__dict__", "__class__"):
            return owner.attributes if name == "__dict__" else owner.cls
        if owner is dict and name == "fromkeys":
            return dict.fromkeys
        if type(owner) is Class and name == "from_pretrained":
            self.chosen = owner if owner.derives_from("PreTrainedTokenizerBase") else self.chosen
        if type(owner) is Class and name in ("__dict__", "__mro__"):
            own = dict.fromkeys((*owner.scope.names, *owner.scope.pending), UNKNOWN)
            return own if name == "__dict__" else ()
        if type(owner) is Function and name == "__code__":
            names = tuple(self.parameters(owner))
            return Record(co_varnames=names, co_argcount=len(names))
        if type(owner) is Super and name == "__getattr__":
            raise Raised("AttributeError", name)
        return super().attribute(owner, name, default)

    def load(self, cls: Class, files: dict[str, Value]) -> Value:
        self.files, self.needs_config = files, False
        return self.call_method(
            cls, "from_pretrained", FOLDER, local_files_only=True, trust_remote_code=False
        )
