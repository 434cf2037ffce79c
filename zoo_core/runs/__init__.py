"""The training loop, run folders, checkpoints, evaluation and saved policies."""
