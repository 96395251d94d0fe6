"""One reader for each kind of file. Each has `read(file, options)`, which yields findings."""
