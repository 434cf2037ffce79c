"""Environment factories, the encoding of spaces, and stepping in batches."""
