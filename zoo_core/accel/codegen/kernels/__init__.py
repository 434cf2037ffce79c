"""The LLVM IR of each kind of kernel, and of the vector arithmetic inside them."""
