"""Each site's counts, to one shared encoder."""
