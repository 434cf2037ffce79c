"""Q-learning: `dqn`, `qr-dqn`, `rainbow` and `pqn`."""
