"""Record-level differential privacy: the accounting, the noise, and a site's record of its spending."""
