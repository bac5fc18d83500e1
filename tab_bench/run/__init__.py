"""Planning jobs, running them, and the results that they leave in the store."""
