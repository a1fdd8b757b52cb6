"""fedsentry."""
