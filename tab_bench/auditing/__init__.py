"""`verify`, its repairs, and `rescore`."""
