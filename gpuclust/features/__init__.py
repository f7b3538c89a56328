"""Preparing columns for clustering."""
