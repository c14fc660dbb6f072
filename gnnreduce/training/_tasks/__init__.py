"""What is predicted, and how that is scored."""
