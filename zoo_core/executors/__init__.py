"""Places to run workers. Algorithms reach them only through `zoo_core.api.Executor`."""
