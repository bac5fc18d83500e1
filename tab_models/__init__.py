"""Models, splits and metrics. This package knows no store, job or command line."""
