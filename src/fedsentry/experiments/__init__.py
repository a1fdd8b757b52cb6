"""Many runs at once: comparisons, the papers' experiments and the demo."""
