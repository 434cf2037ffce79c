"""Using a policy: acting, evaluating, exporting and rendering."""
