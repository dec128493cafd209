"""One reader, and where needed one writer, per container. `detect.read` chooses the reader."""
