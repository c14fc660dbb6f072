"""Plans, their cache, and each primitive with its derivative."""
