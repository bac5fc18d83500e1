"""From stored results to rankings, exports and checks."""
