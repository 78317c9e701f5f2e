"""What the captain is shown, and its text."""

from typing import NamedTuple

from rlenvs.cricket import _opponent
from rlenvs.cricket._effects import WEAKNESS
from rlenvs.cricket._innings import Innings
from rlenvs.cricket._league import League
from rlenvs.cricket._rosters import Player
from rlenvs.cricket._terms import Ball, Delivery, Field, Pitch, wickets_allowed

_PITCH_NOTES = {
    "flat": "The pitch is flat: more boundaries, fewer wickets.",
    "green": "The pitch is green: it helps pace and not spin.",
    "dusty": "The pitch is dusty: it helps spin and not pace.",
    "slow": "The pitch is slow: boundaries are scarce.",
}
_FIELD_NOTES = {
    "aggressive": "The field is in: singles are hard, and the rope is open.",
    "balanced": "The field is balanced.",
    "defensive": "The field is back: singles are easy, and big shots get caught.",
}


class View(NamedTuple):
    innings: Innings
    pitch: Pitch
    field: Field
    delivery: Delivery | None  # the ball on its way, when batting


def instructions(overs: int) -> str:
    return (
        f"You captain a cricket side. An innings lasts {_count(overs, 'over')} or "
        f"{_count(wickets_allowed(overs), 'wicket')}. Win the match."
    )


def pace_of_play(setup_calls: int, turn_limit: int) -> str:
    return (
        f" Only a delivery advances play; each ball allows {setup_calls} other calls."
        f" You forfeit after {turn_limit} replies."
    )


def toss_text(pitch: Pitch) -> str:
    return f"{pitch.title()} pitch. Call the toss."


def board_text(innings: Innings, pitch: Pitch, *, batting: bool, with_names: bool) -> str:
    """The least variable facts come first, so that prompts share a longer prefix."""
    role, need = ("Batting", "Need") if batting else ("Bowling", "They need")
    if innings.target is None:
        board = f"Score {innings.runs}, {_count(innings.balls_left, 'ball')} to go"
    else:
        board = f"{need} {innings.runs_needed} off {innings.balls_left}"
    striker, bowler = _batter(innings.striker, with_names), _bowler(innings.bowler, with_names)
    return (
        f"{role}, {innings.phase}, {pitch} pitch. {board}, "
        f"{_count(innings.wickets_left, 'wicket')} left. {striker} v {bowler}"
    )


def ball_text(view: View, *, with_names: bool) -> str:
    innings, pitch, field, delivery = view
    board = board_text(innings, pitch, batting=delivery is not None, with_names=with_names)
    text = f"{board}, {field} field."
    if delivery:
        line, length, variation = delivery
        parts = [line] if variation == "stock" else [variation, line]
        text += f" Ball: {', '.join([*parts, length]).replace('_', ' ')}."
    if with_names and delivery and (batters := innings.spare_batters()):
        first, *others = (f"{each.name} ({each.style})" for each in (innings.waiting[0], *batters))
        text += f"\nNext in: {first}, or choose {', '.join(others)}."
    if with_names and not delivery and (bowlers := innings.spare_bowlers()):
        text += f"\nOther bowlers: {', '.join(_bowler(each, True) for each in bowlers)}."
    return text


def analysis(view: View, topic: str, league: League) -> str:
    """General knowledge applied to what is in view; never the solver's advice."""
    innings = view.innings
    if topic == "pitch":
        return _PITCH_NOTES[view.pitch]
    if topic == "field":
        return _FIELD_NOTES[view.field]
    if topic == "bowler":
        bowler, striker = innings.bowler, innings.striker
        bowled = _count(innings.bowlers[:-1].count(bowler), "over")
        return (
            f"{_bowler(bowler, True)} has bowled {bowled}. "
            f"{striker.name}'s weakest length is {WEAKNESS[striker.style]}."
        )
    par = 6 * league.par(innings.phase)[0]
    mood = _opponent.mood_at(league.cell(innings.situation).intent)
    return f"Par in this phase is {par:.1f} an over. Most sides would be {mood} here."


def commentary(ball: Ball, innings: Innings) -> str:
    name = ball.name.replace("_", " ").capitalize()
    return (
        f"{name}. {innings.runs}/{innings.wickets} after {innings.balls // 6}.{innings.balls % 6}."
    )


def _batter(player: Player, with_name: bool) -> str:
    if with_name:
        return f"{player.name} ({player.style}, aggression {player.aggression})"
    return player.style.title()


def _bowler(player: Player, with_name: bool) -> str:
    kind = f"{'part-time ' if player.role == 'allrounder' else ''}{player.bowls}"
    return f"{player.name} ({kind})" if with_name else kind


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
