"""Selects, drops and renames keys by their key paths."""
