"""Feature stores: reading any layout, and writing our own."""
