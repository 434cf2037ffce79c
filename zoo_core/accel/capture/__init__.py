"""Records a PyTorch function as a graph, and guards and checks the recording."""
