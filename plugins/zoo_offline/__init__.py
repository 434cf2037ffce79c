"""Learning from a dataset alone: `bc` and `iql`."""
