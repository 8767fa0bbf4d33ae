"""Clients at real sites. Only `grid` imports Flower: the rest is what the two ends say to each other."""
