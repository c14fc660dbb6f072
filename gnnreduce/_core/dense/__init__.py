"""The linear maps of a layer."""
