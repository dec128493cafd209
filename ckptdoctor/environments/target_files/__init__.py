"""One reader for each kind of file in which people keep their pins."""
