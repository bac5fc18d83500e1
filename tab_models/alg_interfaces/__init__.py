"""The interface that every model implements, and the built-in models."""
