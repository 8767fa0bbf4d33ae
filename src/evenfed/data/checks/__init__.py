"""Warnings about data that can be read, but would mislead. None of these checks changes anything.

`cells`, `targets` and `repeats` look at rows and quote them, so at a real site their text stays there.
`units` and `codings` compare clients by their sums, which `clients` gathers in one process or from sites.
"""
