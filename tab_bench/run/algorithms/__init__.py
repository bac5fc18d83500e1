"""From what a user names to an algorithm with an identity."""
