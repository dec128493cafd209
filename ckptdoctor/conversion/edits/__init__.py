"""One module per kind of edit.

An edit is a function from a node to the node that is written in its place. It changes no node:
it returns a new one, or the same one if it doesn't apply, and it doesn't apply to its own result.
The key edit depends on the path to a node, so it gives a whole new root instead.
"""
