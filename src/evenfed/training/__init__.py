"""From options to a trained model, by `auto` or by a named method."""
