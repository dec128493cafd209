"""Reads folders whose files belong together."""
