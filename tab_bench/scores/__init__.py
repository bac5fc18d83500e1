"""From a selection of results to the errors that are ranked."""
