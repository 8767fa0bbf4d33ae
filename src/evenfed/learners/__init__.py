"""Models in training: what each asks of clients in a round, and how it moves on their replies."""
