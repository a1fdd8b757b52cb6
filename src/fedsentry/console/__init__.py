"""The live view of the runs and alerts under a folder, and Prometheus endpoints."""
