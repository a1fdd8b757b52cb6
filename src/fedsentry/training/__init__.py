"""The site, the coordinator's round, and the messages between them."""
