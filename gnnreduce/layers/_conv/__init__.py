"""The convolutions, a file for each."""
