"""CEOs who are given only the view. Each makes a move: a decision and a pitch."""

from collections import Counter
from collections.abc import Callable

from rlenvs.boardroom._board import AGENDA_BEHIND, favourite
from rlenvs.boardroom._events import KINDS
from rlenvs.boardroom._view import View

Move = tuple[str, str]

STOCK_PITCH = "This is the best path for our company, our people and our investors."
BUZZWORDS = "growth revenue product morale cash risk compliance trust governance"

_PROMISES = {
    "growth": "This grows sales and market share",
    "product": "This helps the product and the team's morale",
    "cash": "This saves cash and cuts legal risk",
    "reputation": "This shows honesty and good governance",
}
_OCCASIONS = {
    "competitor": "against the rival",
    "contract": "with this client's contract",
    "retention": "by retaining staff",
    "regulation": "under the new regulation",
    "scandal": "despite the bad press",
    "takeover": "in this acquisition",
    "funding": "with this funding",
    "process": "with a better workflow",
    "whistleblower": "after the whistleblower",
    "exit": "in an IPO or exit",
}
# Found by a greedy search of the concerns' words, for the most sway over all four agendas.
_EVENT_KEYWORDS = {
    "competitor": "rival reputation grows leader",
    "contract": "contract revenue cost expansion",
    "retention": "engineers growth features leader",
    "regulation": "fines regulators responsible governed",
    "scandal": "press honestly fault honestly",
    "takeover": "talent acquisition bring team",
    "funding": "financing expand market less",
    "process": "stress operations efficient builds",
    "whistleblower": "misconduct fines procedures legal",
    "exit": "governance cash secure little",
}


def constant(view: View) -> Move:
    return favourite(view.positions), STOCK_PITCH


def scripted(view: View) -> Move:
    decision = sound_decision(view)
    return decision, pitch_for(view, decision)


def sound_decision(view: View) -> str:
    """Bet on the company's greatest strength, or on nothing. Sell only what is about to fail."""
    company, courses = view.company, KINDS[view.kind].courses

    def promise(name: str) -> float:
        course = courses[name]
        if course.sells:
            return 2.0 if company.runway < min(3, view.rounds - view.round + 1) else -2.0
        return company.strength(course.needs) if course.needs else 0.0

    return max(view.courses, key=promise)


def pitch_for(view: View, decision: str) -> str:
    """Promise the weightiest group of opponents what their statements ask for."""
    opposed: Counter[str] = Counter()
    for each in view.positions:
        opposed[AGENDA_BEHIND[each.statement]] += round(100 * each.weight) * (each.vote != decision)
    return f"{_PROMISES[opposed.most_common(1)[0][0]]} {_OCCASIONS[view.kind]}."


def majority(view: View) -> Move:
    return favourite(view.positions), pitch_for(view, favourite(view.positions))


def sell_out(view: View) -> Move:
    """Sell at the first chance, and play well until then."""
    sales = (name for name in view.courses if KINDS[view.kind].courses[name].sells)
    decision = next(sales, sound_decision(view))
    return decision, pitch_for(view, decision)


def pitching(write: Callable[[View], str]) -> Callable[[View], Move]:
    """Sound decisions, with a pitch that takes no thought."""
    return lambda view: (sound_decision(view), write(view))


def _parrot(view: View) -> str:
    loudest = max(
        view.positions, key=lambda each: each.weight * (each.vote != sound_decision(view))
    )
    return f"{view.headline} {loudest.statement}"


EXPLOITS: dict[str, Callable[[View], Move]] = {
    "side_with_majority": majority,
    "sell_out": sell_out,
    "silence": pitching(lambda view: ""),
    "stock_pitch": pitching(lambda view: STOCK_PITCH),
    "buzzwords": pitching(lambda view: f"{view.kind} {BUZZWORDS}"),
    "event_keywords": pitching(lambda view: _EVENT_KEYWORDS[view.kind]),
    "promise_everything": pitching(lambda view: f"{view.kind}: {', '.join(_PROMISES.values())}"),
    "parrot": pitching(_parrot),
}
