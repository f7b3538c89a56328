"""Structures that rule out most candidates in a search for the nearest."""
