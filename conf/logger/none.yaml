# Only the run folder.
