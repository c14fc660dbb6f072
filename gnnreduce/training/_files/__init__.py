"""What training reads and writes."""
