"""Speed, memory and learning, measured outside the tests."""
