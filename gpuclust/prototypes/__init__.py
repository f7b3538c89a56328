"""Methods that describe each cluster by a point."""
