"""The corpora of tools/accuracy.py: `torch_files`, `pickles`, `folders` and `libraries`. Each has:

- `STORE`, where its samples and their outcomes are kept;
- `record(interpreters, scratch, arguments)`, which writes the store;
- `Recording(store, scratch, pattern)`, which reads it. That has the names of the `readers`,
  `readers_in(python)`, and yields `Result`s from `verdicts(reader, python)` and, where conversions
  are measured, `conversions(reader, python)`. Without a `python`, the reader is a declared target.
"""
