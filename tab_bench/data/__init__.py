"""Where things are in a store, and its tasks."""
