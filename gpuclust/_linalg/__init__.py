"""Mathematics that several methods share: an eigensolver, multigrid and spanning trees."""
