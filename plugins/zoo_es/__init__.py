"""Evolution strategies: `es`. A strategy of your own starts from `zoo_es.strategies`."""
