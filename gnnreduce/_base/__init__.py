"""What every other part builds on: plans, checks, errors and torch's modes."""
