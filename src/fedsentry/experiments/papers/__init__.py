"""Each paper's experiment: its settings in a TOML file, and the code that runs them beside it."""
