"""Discovery of installed plugins, and look-up of pieces by name."""
