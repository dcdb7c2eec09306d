"""Studies: one experiment over a grid of settings and seeds, here or on a cluster."""
