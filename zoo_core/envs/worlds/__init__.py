"""Multi-agent environments, shown to an algorithm as rows like any others."""
