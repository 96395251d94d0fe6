"""Which bins a feature falls in. `kinds` lists the kinds of grids, and each has a file."""
