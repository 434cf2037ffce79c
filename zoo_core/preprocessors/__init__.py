"""The built-in preprocessors, and the choice among all installed ones."""
