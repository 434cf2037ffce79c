"""Environment factories, and the encoding of their spaces."""
