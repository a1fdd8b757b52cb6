"""`report` and `console`."""
