"""The kernels' semantics in plain torch operations, for any device."""
