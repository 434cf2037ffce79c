"""The compiler's intermediate representation: a graph of a few primitives, and a rule for each PyTorch operator."""
