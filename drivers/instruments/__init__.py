"""Network analyzers, RF switches, meters and signal generators."""
