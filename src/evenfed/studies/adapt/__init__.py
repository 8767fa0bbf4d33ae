"""`adapt`: personal models for clients that join after training."""
