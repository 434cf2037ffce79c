"""Policy gradients: `pg`, `ppo` and `mappo`."""
