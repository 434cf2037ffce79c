"""The acting loop that collectors share: in Python, in machine code, and in workers."""
