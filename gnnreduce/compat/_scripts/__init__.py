"""What `gnnreduce run --accelerate` does to the process in which a script runs."""
