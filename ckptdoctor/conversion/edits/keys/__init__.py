"""Selects, drops and renames keys by their key paths."""

from ckptdoctor.conversion.edits.keys.containers import with_entries
from ckptdoctor.conversion.edits.keys.editor import KeyEditor, new_names

__all__ = ["KeyEditor", "new_names", "with_entries"]
