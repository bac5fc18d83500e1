"""From a benchmark to a model in use: the final fit, its threshold, its file, and its predictions for new rows."""
