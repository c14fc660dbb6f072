"""The stand-in for torch_sparse 0.6.18. `package.py` installs it."""
