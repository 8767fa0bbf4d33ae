"""The Python interface: thin functions that wire the parts together."""
