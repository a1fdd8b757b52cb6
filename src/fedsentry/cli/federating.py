"""`federation`, `coordinator` and `site`."""
