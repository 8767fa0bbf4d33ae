"""Differential privacy. Whatever a private run knows of rows came through `release` or `client_release`."""
