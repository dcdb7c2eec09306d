"""The loop: bench, link, trainers, systems, run folders, reports and the command line."""
