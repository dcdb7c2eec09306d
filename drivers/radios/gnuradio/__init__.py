"""Any radio that GNU Radio supports, through a flowgraph's ZeroMQ stream blocks."""
