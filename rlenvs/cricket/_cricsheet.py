"""One match in Cricsheet's JSON format (https://cricsheet.org/format/json/), read ball by ball."""

import json
from datetime import date
from typing import Annotated, NamedTuple, NotRequired

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from rlenvs.cricket._terms import T20_OVERS

_NOT_OUT = ("retired hurt", "retired not out")
_NOT_THE_BOWLERS = (
    *("run out", "retired out", "obstructing the field"),
    *("handled the ball", "hit the ball twice", "timed out"),
)
_TIE_BREAK = "Lost fewer wickets"  # the one `method` that leaves a match whole

# Only the keys that are used. Any other, of this version or a later one, is passed over.
_Runs = Annotated[int, Field(ge=0, le=99)]


class _Scored(TypedDict):
    batter: _Runs
    total: _Runs


class _Extras(TypedDict, total=False):
    wides: _Runs
    noballs: _Runs


class _Wicket(TypedDict):
    kind: str
    player_out: str


class _Delivery(TypedDict):
    batter: str
    non_striker: str
    bowler: str
    runs: _Scored
    extras: NotRequired[_Extras]
    wickets: NotRequired[list[_Wicket]]


class _Over(TypedDict):
    over: Annotated[int, Field(ge=0)]
    deliveries: list[_Delivery]


class _Target(TypedDict, total=False):
    overs: float


class _Penalties(TypedDict, total=False):
    pre: _Runs
    post: _Runs


class _Innings(TypedDict):
    team: str
    overs: NotRequired[list[_Over]]
    super_over: NotRequired[bool]
    target: NotRequired[_Target]
    penalty_runs: NotRequired[_Penalties]
    absent_hurt: NotRequired[list[str]]


class _Outcome(TypedDict, total=False):
    winner: str
    result: str
    method: str


class _Toss(TypedDict, total=False):
    decision: str


class _Registry(TypedDict, total=False):
    people: dict[str, str]


class _Kind(TypedDict):
    match_type: str
    balls_per_over: NotRequired[int]
    overs: NotRequired[int]


class _Info(TypedDict):
    outcome: _Outcome
    gender: NotRequired[str]
    dates: NotRequired[list[date]]
    toss: NotRequired[_Toss]
    players: NotRequired[dict[str, list[str]]]
    registry: NotRequired[_Registry]


class _AnyMatch(TypedDict):
    info: _Kind


class _T20(TypedDict):
    info: _Info
    innings: list[_Innings]


_ANY_MATCH, _T20_MATCH = TypeAdapter(_AnyMatch), TypeAdapter(_T20)

DELIVERY = np.dtype(
    [
        (name, np.int16)
        for name in (
            *("over", "balls_left", "wickets_lost"),  # before the ball
            "runs_needed",  # 0 in the first innings
            *("runs", "off_the_bat", "wide", "no_ball"),
            *("wickets", "striker_out", "bowlers_wicket", "stumped"),
            *("batter", "bowler"),  # places in `Match.people`
        )
    ]
)
Deliveries = NDArray[np.void]


class Person(NamedTuple):
    key: str  # Cricsheet's identifier, since names are shared and change
    name: str
    team: str
    position: int | None  # in the batting order, from 1; None for one who did not bat


class Match(NamedTuple):
    """A full-length T20, without any super over."""

    date: date
    gender: str
    first_innings: int
    chase_won: bool | None  # None for a tie
    chose_to_bat: bool | None
    people: list[Person]
    deliveries: Deliveries


class LeftOut(NamedTuple):
    reason: str


def read_match(data: bytes) -> Match | LeftOut:
    """Raises ValueError, with the cause, if the file is damaged."""
    try:
        document = json.loads(data)
        kind = _ANY_MATCH.validate_python(document)["info"]
        if kind["match_type"] not in ("T20", "IT20"):
            return LeftOut(kind["match_type"])
        if (balls := kind.get("balls_per_over", 6)) != 6:
            return LeftOut(f"{balls}-ball overs")
        if (overs := kind.get("overs", T20_OVERS)) < T20_OVERS:
            return LeftOut(f"{overs} overs")
        match = _T20_MATCH.validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the whole file"
        raise ValueError(f"not a Cricsheet match at {place}: {problem['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error
    innings = [each for each in match["innings"] if not each.get("super_over")]
    return _why_left_out(match["info"]["outcome"], innings) or _played(match["info"], *innings)


def _why_left_out(outcome: _Outcome, innings: list[_Innings]) -> LeftOut | None:
    """Where overs were lost, the file does not say when the batters knew it."""
    method = outcome.get("method", _TIE_BREAK)
    if "winner" not in outcome and outcome.get("result") != "tie":
        return LeftOut("no result")
    if method != _TIE_BREAK:
        return LeftOut("awarded" if method == "Awarded" else "rain rule")
    if len(innings) != 2 or not all(each.get("overs") for each in innings):
        return LeftOut("not two innings")
    if max(over["over"] for each in innings for over in each["overs"]) >= T20_OVERS:
        return LeftOut("over 20 overs")
    first, chase = innings
    if "overs" in chase.get("target", {}):
        overs = chase["target"]["overs"]
        if overs > T20_OVERS:
            return LeftOut("over 20 overs")
        return None if overs == T20_OVERS else LeftOut("shortened")
    gone = sum(
        len(ball.get("wickets", ())) for over in first["overs"] for ball in over["deliveries"]
    )
    all_out = gone + len(first.get("absent_hurt", ())) >= 10
    return None if all_out or len(first["overs"]) == T20_OVERS else LeftOut("shortened")


def _played(info: _Info, first: _Innings, chase: _Innings) -> Match:
    teams, outcome = (first["team"], chase["team"]), info["outcome"]
    tied = outcome.get("result") == "tie" or "method" in outcome
    if not tied and outcome["winner"] not in teams:
        raise ValueError(f"the winner, {outcome['winner']}, did not bat")
    listed = info.get("players", {})
    places = {(team, name): 0 for team in teams for name in listed.get(team, ())}
    places = {each: place for place, each in enumerate(places)}
    first_rows, total, first_order = _ball_by_ball(first, chase["team"], None, places)
    chase_rows, _, chase_order = _ball_by_ball(chase, first["team"], total + 1, places)
    if not (first_rows and chase_rows):
        raise ValueError("an innings has no deliveries")
    if max(total, len(places)) > 999:
        raise ValueError("more runs or players than a T20 can have")
    keys, positions = info.get("registry", {}).get("people", {}), first_order | chase_order
    return Match(
        date=min(info.get("dates", ()), default=date.min),
        gender=info.get("gender", ""),
        first_innings=total,
        chase_won=None if tied else outcome["winner"] == chase["team"],
        chose_to_bat={"bat": True, "field": False}.get(info.get("toss", {}).get("decision", "")),
        people=[
            Person(keys.get(name, name), name, team, positions.get((team, name)))
            for team, name in places
        ],
        deliveries=np.array(first_rows + chase_rows, DELIVERY),
    )


_Numbered = dict[tuple[str, str], int]  # by team and name


def _ball_by_ball(
    innings: _Innings, fielders: str, target: int | None, places: _Numbered
) -> tuple[list[tuple[int, ...]], int, _Numbered]:
    """Rows of DELIVERY, the total and the batting order. Substitutes are added to `places`."""
    team, penalties = innings["team"], innings.get("penalty_runs", {})
    runs, lost = penalties.get("pre", 0), 0
    rows: list[tuple[int, ...]] = []
    order: _Numbered = {}
    for over in innings["overs"]:
        bowled = 0
        for ball in over["deliveries"]:
            for name in (ball["batter"], ball["non_striker"]):
                order.setdefault((team, name), len(order) + 1)
            batter = places.setdefault((team, ball["batter"]), len(places))
            places.setdefault((team, ball["non_striker"]), len(places))
            bowler = places.setdefault((fielders, ball["bowler"]), len(places))
            scored, extras = ball["runs"], ball.get("extras", {})
            if scored["batter"] > scored["total"]:
                raise ValueError(f"a ball in over {over['over']} has more runs than its total")
            no_ball = bool(extras.get("noballs"))
            wide = bool(extras.get("wides")) and not no_ball
            out = [each for each in ball.get("wickets", ()) if each["kind"] not in _NOT_OUT]
            # Counted from the over's number, so that a miscounted over shifts nothing after it.
            left = 6 * (T20_OVERS - over["over"]) - min(bowled, 5)
            rows.append(
                (
                    *(over["over"], left, min(lost, 9)),
                    0 if target is None else min(999, max(1, target - runs)),
                    *(scored["total"], scored["batter"], wide, no_ball),
                    min(len(out), 10),
                    any(each["player_out"] == ball["batter"] for each in out),
                    any(each["kind"] not in _NOT_THE_BOWLERS for each in out),
                    any(each["kind"] == "stumped" for each in out),
                    *(batter, bowler),
                )
            )
            runs, lost, bowled = (
                runs + scored["total"],
                lost + len(out),
                bowled + 1 - wide - no_ball,
            )
    return rows, runs + penalties.get("post", 0), order
