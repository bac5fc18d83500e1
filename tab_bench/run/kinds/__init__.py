"""What an algorithm's jobs do: fit a model, or score a representation."""
