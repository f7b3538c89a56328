"""What every estimator shares: the base class, validation and the iteration loop."""
