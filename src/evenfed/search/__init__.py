"""What `auto` chooses on validation rows: steps, penalties, q and personal models."""
