"""The settings of a tokenizer and of processors, for `diff`. Vocabularies are not compared."""

from collections.abc import Iterator

from ckptdoctor.libraries.transformers.tokenizer import PROCESSOR_FILES, SETTINGS, TOKEN_MAP
from ckptdoctor.libraries.transformers.tokenizer.read import PreprocessingRecord
from ckptdoctor.model.library_records import Settings

# Each release has its own names for classes, and its own way to list tokens.
LEFT_OUT = ("_class", "_type", "_file", "_path", "_tokens", "_decoder", "chat_template", "is_local")


def settings(record: PreprocessingRecord, folder: str) -> Iterator[Settings]:
    """Releases add and drop many of these, so only those that both sides have count."""
    files = record.files()
    files[SETTINGS] = files.get(TOKEN_MAP, {}) | files.get(SETTINGS, {})
    for member in (SETTINGS, *PROCESSOR_FILES):
        values = {}
        for name, value in files.get(member, {}).items():
            if not name.endswith(LEFT_OUT):
                is_token = name.endswith("_token") and isinstance(value, dict)
                values[name] = value.get("content") if is_token else value
        yield Settings(member, values, neutral=values)
    template = dict(record.templates).get("default") or files[SETTINGS].get("chat_template")
    if isinstance(template, str):
        yield Settings(SETTINGS, {"chat_template": template})
