"""What a store holds about algorithms and their results."""
