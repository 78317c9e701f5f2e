"""An algorithm of your own. From this folder: `scrimmage env=guess_number algo=ranked`."""

from algos.episodes import Group


class Ranked:
    """The share of its group that it beat, less the share that beat it."""

    def __call__(self, group: Group) -> list[float]:
        returns = group.returns
        return [
            sum((own > other) - (own < other) for other in returns) / len(returns)
            for own in returns
        ]
