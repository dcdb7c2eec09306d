"""A room as a few paths: what few readings of one board can tell. It needs no torch."""
