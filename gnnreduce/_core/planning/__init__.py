"""Makes the plans of indices, pointers and graphs, and finds them again."""
