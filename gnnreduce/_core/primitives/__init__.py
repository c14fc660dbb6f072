"""Each primitive operation with its derivatives."""
