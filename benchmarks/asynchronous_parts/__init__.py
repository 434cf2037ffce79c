"""The simulator, the cluster and the timing of benchmarks/asynchronous.py."""
