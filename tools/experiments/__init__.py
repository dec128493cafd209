"""What tools/collect.py measures in a library: one module for each, named like its folder.

A module has one of two functions. Both give `{section: {key: value}}`, all text.

- `measure(names)` runs in the interpreter under study, so it is valid from Python 3.6 on, and
  imports its library only when it is called. It gets the library's names that pickles use.
- `read_source(path)` runs in the collector, and reads the source on a search path. It gives None
  if it can't make it out. An optional `companions(version)` lists the other wheels that it reads.

A library without a module here gets `general`. The experiments on torch, numpy and Python's names
are in ckptdoctor/knowledge/collector, because ckptdoctor runs them on releases that it lacks.
"""
