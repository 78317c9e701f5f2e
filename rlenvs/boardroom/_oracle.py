"""The CEO who knows the terms on offer and each member's concern, but no event still to come."""

from rlenvs.boardroom._board import AGENDAS
from rlenvs.boardroom._company import clip
from rlenvs.boardroom._meeting import Meeting, Minutes
from rlenvs.boardroom._scenarios import Level

# What later decisions are expected to find in a round, at stakes of 1.
_GAIN, _CASH = 3.8, 45.0


def best_move(meeting: Meeting) -> tuple[str, str]:
    """Try every course with each member's own concern as the pitch."""
    level, agendas = meeting.scenario.level, meeting.scenario.agendas.values()
    concerns = [
        each.concerns[meeting.view.kind] for name, each in AGENDAS.items() if name in agendas
    ]
    moves = [(decision, pitch) for decision in meeting.view.courses for pitch in concerns]
    return max(moves, key=lambda move: _outlook(meeting.decide(*move), level))


def _outlook(minutes: Minutes, level: Level) -> float:
    """The final profitability to expect: the company's own drift, and what decisions will add."""
    if minutes.price is not None:
        return minutes.price
    company, trust, past = minutes.after
    rounds_left, survival = level.rounds - len(past), float(not minutes.bankrupt)
    for month in range(1, rounds_left + 1):
        company = company.a_month_on()
        survival = min(survival, clip(0.7 + company.cash / (2 * _CASH * level.stakes * month)))
    gain = _GAIN * level.stakes * rounds_left * (0.5 + trust / 200)
    return survival * (company.profitability + gain)
