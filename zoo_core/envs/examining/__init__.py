"""What is learnt of an environment by trying it before a run: its API, what it shows, and its likely mistakes."""
