"""Follows constructors through a library's source, to learn the settings and weights of a model.

Nothing is imported or run. Numbers, text and their containers are worked out, a tensor is only its
shape, and every other object is a record of ours. Whatever is not understood raises `Undecided`.

Each of `scopes`, `expressions`, `statements` and `objects` extends the class of the one before.
`standard` and `torch_layers` stand in for the standard library and for torch.
"""
