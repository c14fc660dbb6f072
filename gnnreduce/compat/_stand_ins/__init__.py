"""Modules that take the place of PyG's add-ons."""
