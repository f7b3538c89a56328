"""k-means and its relatives: mini-batch, fuzzy, and the scatter criteria."""
