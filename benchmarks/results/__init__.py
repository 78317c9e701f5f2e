"""The published learning results: a small record of each run, and the tables made from them."""
