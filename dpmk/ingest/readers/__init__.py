"""One reader for each of `dpmk.formats`. Its `read(file, options)` yields what the file holds.

That is a `Bundle` of arrays, a `Table` or a `FoundSet`. The admission cuts and checks them all.
"""
