"""One folder or module for each library. `model/plugins.py` finds them."""
