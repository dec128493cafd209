"""Measures what a release has and accepts, from inside its own interpreter.

This package runs in the interpreter under study, so it is valid from Python 2.7 on and uses
type comments. It imports only torch, numpy and the standard library, and loads only files that
it made itself. A measurement is `{table: {section: {key: value}}}`, all text.
"""

MYPY = False
if MYPY:
    from typing import Dict

    Table = Dict[str, Dict[str, str]]
