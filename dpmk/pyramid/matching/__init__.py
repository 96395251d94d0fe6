"""From signatures to kernel values, a tile at a time."""
