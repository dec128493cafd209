"""Searches for the releases that load some files."""
