"""The recorded graph, its rewrites and its derivatives. Nothing here runs a kernel."""
