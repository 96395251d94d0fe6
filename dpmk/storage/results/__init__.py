"""What a Gram job makes, a matrix or each set's neighbours, and its journal of tiles."""
