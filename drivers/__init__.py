"""Device contracts, the driver registry and the drivers of real instruments."""
