"""`MessagePassing`, the base for a layer of one's own."""
