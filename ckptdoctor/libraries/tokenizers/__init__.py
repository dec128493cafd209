"""Hugging Face tokenizers: `tokenizer.json`, alone or as a part of a model's folder."""

from ckptdoctor.formats.layouts import NamedFile
from ckptdoctor.model.plugins import Library

LIBRARY = Library("tokenizers", __name__)
FILE_NAME, LOADER = "tokenizer.json", "tokenizers.Tokenizer.from_file"
ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

FILE = NamedFile(lambda name: name == FILE_NAME, LIBRARY.lazy("read.read_file"))
# For another library's folder: gives a `Part` or None, and raises the file's faults.
read_part = LIBRARY.lazy("read.read_part")
