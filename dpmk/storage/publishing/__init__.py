"""The one way in which every kind of store is claimed, written, committed and read."""
