"""Prototypes that compete for rows: competitive learning, self-organising maps and LVQ."""
