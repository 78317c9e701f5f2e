"""Chance as a pure function of a key, so that it cannot depend on what was drawn before."""

from hashlib import blake2b


def derive_seed(*key: int | str) -> int:
    """A 48-bit seed, the same in every process and exact in JSON."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=6).digest())


def uniform(*key: int | str) -> float:
    return derive_seed(*key) / 2**48
