"""The round loop, with its log, its sampling and its checkpoints."""
