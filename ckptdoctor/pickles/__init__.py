"""Reads pickles without running them, and writes them again."""
