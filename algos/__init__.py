"""Sampling, rollouts and learning. Modules that begin with `_` are private."""
