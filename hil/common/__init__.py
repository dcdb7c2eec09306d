"""What every package shares: errors, settings, units, seeds, storage and layouts. No torch."""
