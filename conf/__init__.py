"""Hydra config groups; a package so that an installed `scrimmage` finds them."""
