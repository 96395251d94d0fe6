"""Labels and groups from outside a store: reading a table, and joining it to the sets."""
