"""Rows under a public schema, for differential privacy: no row has a say in how another is read or split."""
