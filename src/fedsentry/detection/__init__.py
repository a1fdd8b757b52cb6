"""A trained model, put to work on new traffic."""
