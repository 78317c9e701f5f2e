"""Training through TRL's trainers, by their public hooks."""
