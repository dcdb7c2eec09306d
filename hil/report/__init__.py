"""Self-contained HTML reports, drawn from a run folder's JSON alone."""
