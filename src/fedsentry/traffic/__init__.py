"""Files, frames and arrays to one labelled table."""
