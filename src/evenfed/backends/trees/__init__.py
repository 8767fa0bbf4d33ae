"""Boosted trees on binned bytes, in Numba kernels, beside the linear model that they may be blended with."""
