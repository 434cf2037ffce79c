"""The rules that `zoo check` applies, one module for each kind of piece."""
