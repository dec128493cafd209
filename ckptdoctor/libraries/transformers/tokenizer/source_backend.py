"""Stand-ins for the compiled package tokenizers. They keep their settings, and split no text."""

import json
import re
from collections.abc import Iterable
from typing import Any

from ckptdoctor.environments.constructors.values import Undecided, Value, do_nothing
from ckptdoctor.libraries.common.source_loads import FolderLoad, Native

SECTIONS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
# The parameters that classes give by position.
PARAMETERS = {
    "BPE": ("vocab", "merges"),
    "BertProcessing": ("sep", "cls"),
    "ByteLevel": ("add_prefix_space",),
    "Precompiled": ("precompiled_charsmap",),
    "Prepend": ("prepend",),
    "Replace": ("pattern", "content"),
    "RobertaProcessing": ("sep", "cls", "trim_offsets", "add_prefix_space"),
    "Sequence": ("steps",),
    "Split": ("pattern", "behavior", "invert"),
    "TemplateProcessing": ("single", "pair", "special_tokens"),
    "Unigram": ("vocab", "unk_id", "byte_fallback"),
    "WordPiece": ("vocab",),
}
MODELS = {"BPE": dict, "WordPiece": dict, "WordLevel": dict, "Unigram": list}


class AddedToken(Native, str):
    single_word = lstrip = rstrip = normalized = special = False  # type: ignore[assignment]

    def __new__(cls, content: str = "", **flags: Value) -> "AddedToken":
        if not isinstance(content, str) or not all(type(f) is bool for f in flags.values()):
            raise Undecided("an added token has a setting of another type")
        token = super().__new__(cls, content)
        vars(token).update(flags, content=str(content))
        return token


class Step(Native):
    """A model, or a step before or after it. Its state is spelled as in tokenizer.json."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    def __getstate__(self) -> str:
        is_metaspace = self.state.get("type") == "Metaspace"  # its field is only for old readers
        kept = {k: v for k, v in self.state.items() if not is_metaspace or k != "add_prefix_space"}
        return json.dumps(kept, default=lambda inner: inner.state)


class StepClass(Native):
    def __init__(self, name: str, load: FolderLoad) -> None:
        self.__name__, self.load = name, load

    def __instancecheck__(self, value: Value) -> bool:
        return isinstance(value, Step) and value.state.get("type") == self.__name__

    def _from_file(self, path: str) -> Value:
        text = self.load.open(path).read()
        if path.endswith(".json"):
            return json.loads(text)
        return {line.rstrip(): place for place, line in enumerate(text.splitlines())}

    def __call__(self, *arguments: Value, **named: Value) -> Step:
        names = PARAMETERS.get(self.__name__, ())
        if len(arguments) > len(names):
            raise Undecided(f"the arguments of {self.__name__} are not known")
        state = {"type": self.__name__, **dict(zip(names, arguments, strict=False)), **named}
        for key in ("vocab", "merges"):
            if isinstance(state.get(key), str):
                state[key] = self._from_file(state[key])
        if "vocab" in state and not isinstance(state["vocab"], MODELS.get(self.__name__, ())):
            raise Undecided(f"the vocabulary may not be that of a {self.__name__} model")
        ids = [*state.get("special_tokens", ()), *(state[k] for k in ("sep", "cls") if k in state)]
        if not all(isinstance(each, str) or None not in each for each in ids):
            raise Undecided("a token of the post-processor has no id")
        return Step(state)


class Backend(Native):
    """`tokenizers.Tokenizer`."""

    normalizer = pre_tokenizer = post_processor = decoder = truncation = padding = None
    no_truncation = no_padding = enable_truncation = enable_padding = staticmethod(do_nothing)

    def __init__(self, model: Step) -> None:
        self.model, self.added = model, dict[int, AddedToken]()
        tokens = model.state.get("vocab") or {}
        is_listed = isinstance(tokens, list)
        self.ids = {each[0]: at for at, each in enumerate(tokens)} if is_listed else dict(tokens)

    @classmethod
    def from_str(cls, text: str) -> "Backend":
        content = json.loads(text)
        made = cls(Step(content["model"]))
        for name in SECTIONS:
            setattr(made, name, content.get(name) and Step(content[name]))
        for name in ("truncation", "padding"):
            if found := content.get(name):
                side = str(found.get("direction", "right")).lower()
                unset = {"length": None, "pad_to_multiple_of": None}
                setattr(made, name, unset | found | {"direction": side})
        for each in content.get("added_tokens") or ():
            flags = {key: value for key, value in each.items() if key != "id"}
            made.add_tokens([AddedToken(**flags)])
        return made

    def add_tokens(self, tokens: Iterable[str]) -> int:
        before = len(self.ids)
        for token in filter(None, tokens):
            number = self.ids.setdefault(str(token), len(self.ids))
            self.added[number] = token if isinstance(token, AddedToken) else AddedToken(token)
        return len(self.ids) - before

    add_special_tokens = add_tokens

    def get_added_tokens_decoder(self) -> dict[int, AddedToken]:
        return self.added

    def get_vocab(self, with_added_tokens: bool = True) -> dict[str, int]:
        return dict(list(self.ids.items())[: self.get_vocab_size(with_added_tokens)])

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        return len(self.ids if with_added_tokens else self.model.state.get("vocab") or ())

    def token_to_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def id_to_token(self, number: int) -> str | None:
        return next((token for token, each in self.ids.items() if each == number), None)

    def decode(self, *arguments: Value, **named: Value) -> str:
        raise Undecided("it decodes a text")


def stand_in(name: str, load: FolderLoad) -> Value | None:
    """For a dotted name in tokenizers."""
    last = name.rpartition(".")[2]
    if last == "Regex":
        return lambda pattern: {"Regex": pattern}
    if last in ("AddedToken", "Tokenizer"):
        return AddedToken if last == "AddedToken" else Backend
    return StepClass(last, load) if re.match("[A-Z]", last) else None
