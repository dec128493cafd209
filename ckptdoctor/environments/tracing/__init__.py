"""Follows `forward` through the installed source, with the values that a file has saved.

Nothing is run. A condition is decided where the saved values and the defaults of arguments decide
it; otherwise both branches are followed, and what they read is only possible.

Each of `expressions`, `control`, `attributes` and `calls` extends the class of the one before.
`gaps` and `neutral_values` ask the questions.
"""
