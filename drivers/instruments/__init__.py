"""Network analyzers and RF switches, through VISA."""
