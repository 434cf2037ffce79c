"""Turns a graph into machine code: fusion into kernels, LLVM IR for each, and a program that calls them in order."""
