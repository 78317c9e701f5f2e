"""What the CEO is shown, as data and as text."""

from typing import NamedTuple

from rlenvs.boardroom._board import CEO_WEIGHT, WEIGHTS, Position, Tally
from rlenvs.boardroom._company import Company, Need
from rlenvs.boardroom._events import KINDS

_LONG_RUNWAY = 36

_WEIGHTS = ", ".join(f"{role} {weight}" for role, weight in WEIGHTS.items())
INSTRUCTIONS = (
    "You are the CEO. End with the highest profitability, and never run out of cash. "
    "An option pays if the company has what it needs, and backfires if not "
    "(par is runway 12, share 20, the rest 50). "
    f"The board votes on your decision (you {CEO_WEIGHT} times trust; {_WEIGHTS}). "
    "To sway opponents, say in your own words what this event means for what they care about."
)


class View(NamedTuple):
    """All that the observation says, rounded as it is there, and nothing else."""

    round: int
    rounds: int
    company: Company
    above_par: tuple[Need, ...] | None  # None where the level leaves the comparing to the CEO
    trust: int
    kind: str
    headline: str
    courses: tuple[str, ...]
    price: int | None  # the final profitability, if the company is sold now
    positions: tuple[Position, ...]


def briefing(view: View) -> str:
    """The company and the event. An option's name comes last, where a small model can fetch it."""
    company = view.company
    runway = f"{_LONG_RUNWAY}+" if company.runway >= _LONG_RUNWAY else int(company.runway)
    lines = [
        f"Month {view.round} of {view.rounds}. Profitability {company.profitability:.0f}, "
        f"trust {view.trust}%.",
        f"Revenue {company.revenue}, Burn {company.burn}, Cash {company.cash}, Runway {runway}, "
        f"Morale {company.morale}, Confidence {company.confidence}, Risk {company.risk}, "
        f"Product {company.product}, Share {company.share}.",
    ]
    if view.above_par is not None:
        lines.append(f"Above par: {', '.join(view.above_par) or 'nothing'}.")
    lines.append(view.headline)
    for name in view.courses:
        course = KINDS[view.kind].courses[name]
        needs = f", needs {course.needs}" if course.needs else ""
        ends = f", ends at {view.price}" if course.sells else ""
        lines.append(f"{course.text}{needs}{ends}: {name}")
    return "\n".join(lines)


def observation(view: View) -> str:
    board = (
        f"{each.role} for {each.vote} {each.confidence:.0%}: {each.statement}"
        for each in view.positions
    )
    return "\n".join([briefing(view), *board])


def commentary(tally: Tally, persuasion: float, gain: float) -> str:
    verdict = "Carried" if tally.carried else "Defeated"
    swayed = f"Opponents were {persuasion:.0%} swayed. " if persuasion else ""
    return (
        f"{swayed}{verdict}, {tally.ayes:.1f} to {tally.noes:.1f}: the board chooses "
        f"{tally.enacted}. Profitability {gain:+.1f}."
    )
