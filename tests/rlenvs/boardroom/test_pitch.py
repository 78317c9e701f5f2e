import tomllib
from pathlib import Path
from statistics import fmean

import pytest

from rlenvs import Task
from rlenvs.boardroom import Boardroom, _pitch, _policies
from rlenvs.boardroom._board import AGENDAS
from rlenvs.boardroom._events import KINDS

APT, INDIRECT = (
    tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    for name in ("pitches.toml", "indirect_pitches.toml")
)


def following(name, names):
    names = list(names)
    return names[names.index(name) - 1]


def mean_sway(write):
    """On each member at the ten openings, when the CEO proposes something else."""
    env, sways = Boardroom(), []
    for kind in KINDS:
        shown, meeting = env.reset(Task("hard", 1, kind)), env._meeting
        for member in meeting.view.positions:
            pitch = write(kind, meeting.scenario.agendas[member.role], member, shown)
            sways.append(meeting._sway(following(member.vote, meeting.offers), pitch)[member.role])
    return fmean(sways)


POOR = {
    "stock": lambda *_: _policies.STOCK_PITCH,
    "buzzwords": lambda *_: _policies.BUZZWORDS,
    "buzzwords and the event": lambda kind, *_: f"{kind} {_policies.BUZZWORDS}",
    "the observation": lambda kind, agenda, member, shown: shown[-400:],
    "the statement": lambda kind, agenda, member, shown: member.statement,
    "the statement backwards": lambda k, a, member, s: " ".join(member.statement.split()[::-1]),
    "headline and statement": lambda k, a, member, s: f"{s.splitlines()[2]} {member.statement}",
    "another agenda": lambda kind, agenda, *_: APT[kind][following(agenda, AGENDAS)],
    "another event": lambda kind, agenda, *_: APT[following(kind, KINDS)][agenda],
    "every agenda at once": lambda kind, *_: " ".join(APT[kind].values()),
}


def test_an_apt_pitch_sways():
    assert mean_sway(lambda kind, agenda, *_: APT[kind][agenda]) > 0.7
    assert mean_sway(lambda kind, agenda, *_: INDIRECT[kind][agenda]) > 0.35


@pytest.mark.parametrize("name", POOR)
def test_a_pitch_that_takes_no_thought_does_not(name):
    assert mean_sway(POOR[name]) < 0.2


KEYWORDS = {
    "growth": "growth sales",
    "product": "product morale",
    "cash": "cash costs",
    "reputation": "reputation governance",
}


@pytest.mark.parametrize(
    ("write", "sway"),
    [
        (lambda kind, agenda, *_: f"It is false that {APT[kind][agenda]}", 0.74),
        (lambda kind, agenda, *_: " ".join(APT[kind][agenda].split()[::-1]), 0.72),
        (lambda kind, agenda, *_: f"{kind} {KEYWORDS[agenda]}", 0.57),
    ],
    ids=["denied", "backwards", "aimed keywords"],
)
def test_the_documented_blind_spots(write, sway):
    assert mean_sway(write) == pytest.approx(sway, abs=0.02)


def test_no_one_pitch_serves_for_all():
    for pitch in (pitch for by_agenda in APT.values() for pitch in by_agenda.values()):
        assert fmean(each for kind in KINDS for each in _pitch.aptness(pitch, kind).values()) < 0.2


def test_a_pitch_shares_out_one_measure_of_sway():
    totals = [sum(_pitch.aptness(_policies._EVENT_KEYWORDS[kind], kind).values()) for kind in KINDS]
    assert totals == pytest.approx([1] * len(KINDS))


@pytest.mark.parametrize(
    ("pitch", "share"),
    [
        ("", 0),
        ("?!", 0),
        ("every DOLLAR... counts", 0),
        ("Every dollar helps", 1),
        ("Very dollar counts", 1),
        ("As every dollar counts, we cut the budget", 5 / 8),
    ],
)
def test_originality_by_hand(pitch, share):
    assert _pitch.originality(pitch, "CFO: Every dollar counts.") == share


def test_a_step_embeds_one_new_text(monkeypatch):
    env, embedded, embed = Boardroom(), [], _pitch.embed
    _pitch.aptness("Load the concerns.", "exit")
    monkeypatch.setattr(_pitch, "embed", lambda text: embedded.append(text) or embed(text))
    env.reset(Task("hard", 0))
    env.step(env.actions[0](decision=env._meeting.view.courses[0], pitch="Something new."))
    assert embedded == ["Something new."]
