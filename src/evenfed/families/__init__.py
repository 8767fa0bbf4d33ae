"""Families of models: how each is built, stored, run on clients and searched by auto."""
