"""Findings as terminal text and as JSON. The only place that spells a command."""
