"""One module per family of faults: its rules, then the checks that find them."""
