"""Speed and memory, measured outside the tests."""
