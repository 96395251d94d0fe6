"""Tables of any format: choosing their columns, and finding the sets in their rows."""
