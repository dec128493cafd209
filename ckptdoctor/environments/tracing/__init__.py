"""Follows `forward` through the installed source, with the values that a file has saved.

Nothing is run. A condition is decided where the saved values and the defaults of arguments decide
it; otherwise both branches are followed, and what they read is only possible.

`control` follows statements, `expressions` works out values, and `calls` follows attributes and
calls into the saved objects.
"""
