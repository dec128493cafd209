"""Each module here is the command of its name.

It has a function `command`, or a `typer.Typer` of that name, and may have `ALIASES` and
`CONTEXT`, the settings of its context. It imports its operation only when it runs.
"""
