"""spaCy: pipelines, DocBins and the locks of projects."""

from collections.abc import Collection

from ckptdoctor.formats.layouts import FolderLayout, NamedFile
from ckptdoctor.model.plugins import Library

LIBRARY = Library("spacy", __name__)


def _is_pipeline(folder: str, names: Collection[str]) -> bool:
    return sum(name in names for name in ("meta.json", "config.cfg", "vocab", "tokenizer")) > 2


PIPELINE = FolderLayout(_is_pipeline, LIBRARY.lazy("read.read"), holds_tensors=False)
DOCBIN = NamedFile(lambda name: name.endswith(".spacy"), LIBRARY.lazy("single_files.read_docbin"))
LOCK = NamedFile(lambda name: name == "project.lock", LIBRARY.lazy("single_files.read_lock"))
