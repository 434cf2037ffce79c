"""Policy gradients: `pg` and `ppo`."""
