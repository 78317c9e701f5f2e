"""The company's figures, how they drift from month to month, and what they are worth."""

from collections.abc import Mapping
from math import inf, sqrt
from typing import Literal, NamedTuple, Self, get_args

Effects = Mapping[str, float]  # changes, by the name of a figure
Need = Literal["runway", "morale", "confidence", "low risk", "product", "share"]

GAUGES = ("morale", "confidence", "risk", "product", "share")
_LEAST_BURN = 20.0


def clip(value: float, low: float = 0.0, high: float = 1.0) -> float:
    return min(high, max(low, value))


class Company(NamedTuple):
    """Money is in thousands of dollars, revenue and burn by the month. Gauges run from 0 to 100."""

    revenue: float
    burn: float
    cash: float
    morale: float
    confidence: float  # the investors'
    risk: float  # regulatory
    product: float  # readiness
    share: float  # of the market

    @property
    def runway(self) -> float:
        """Months until the cash is gone."""
        loss = self.burn - self.revenue
        return max(0.0, self.cash) / loss if loss > 0 else inf

    @property
    def profitability(self) -> float:
        """From 0 to 100. The roots make a point worth most to the figure that is lowest."""
        return (
            40 * clip(self.revenue / self.burn - 0.5)
            + 15 * sqrt(clip(self.cash / 800))
            + 13 * clip(self.share / 50)
            + 8 * clip(self.confidence / 100)
            + 8 * sqrt(self.morale / 100)
            + 8 * sqrt(self.product / 100)
            + 8 * sqrt(1 - self.risk / 100)
        )

    def strength(self, need: Need) -> float:
        """How well a need is met, from -1 to 1."""
        match need:
            case "runway":
                above_par = (self.runway - 12) / 6
            case "share":
                above_par = (self.share - 20) / 8
            case "low risk":
                above_par = (50 - self.risk) / 20
            case _:
                above_par = (getattr(self, need) - 50) / 20
        return clip(above_par, -1, 1)

    def above_par(self) -> tuple[Need, ...]:
        return tuple(need for need in get_args(Need) if self.strength(need) > 0)

    def changed(self, effects: Effects) -> Self:
        figures = {name: getattr(self, name) + change for name, change in effects.items()}
        for name in figures.keys() & GAUGES:
            figures[name] = clip(figures[name], 0, 100)
        moved = self._replace(**figures)
        return moved._replace(revenue=max(0.0, moved.revenue), burn=max(_LEAST_BURN, moved.burn))

    def a_month_on(self) -> Self:
        return self.changed(
            {
                "cash": self.revenue - self.burn - self.risk / 10,  # legal bills
                "revenue": (self.product - 50) / 50 + (self.share - 20) / 20,
                "burn": 1.0,
                "product": (self.morale - 60) / 20,
            }
        )
