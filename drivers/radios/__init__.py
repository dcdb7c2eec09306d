"""Software-defined radios."""
