"""The one seam between systems and the air: surface states and symbols in, symbols out."""
