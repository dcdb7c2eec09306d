"""USRPs, through the `uhd` module in a process of its own."""
