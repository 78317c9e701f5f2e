import json

import numpy as np
import pytest

from rlenvs import UsageError
from rlenvs.cricket import Cricket, _archive
from rlenvs.cricket._archive import match_files
from rlenvs.cricket._cricsheet import LeftOut, read_match
from rlenvs.cricket._download import read_matches
from rlenvs.cricket._tables import count_outcomes
from rlenvs.cricket._terms import RUNS, Ball
from tests.rlenvs.cricket.matches import TEAMS, ball, innings, match, write

DOTS = [ball()] * 6


def read(document):
    return read_match(json.dumps(document).encode())


def first_innings(*overs, **keys):
    found = read(match(innings(TEAMS[0], *overs, *[DOTS] * (20 - len(overs)), **keys)))
    return found, found.deliveries[found.deliveries["runs_needed"] == 0]


AWKWARD_OVER = [
    ball(wides=5),
    ball(6, noballs=1),
    ball(noballs=1, byes=4),
    ball(legbyes=2),
    ball(kind="stumped", wides=1),
    ball(1, "run out", out="B"),
    ball(5),
    ball(penalty=5),
    ball(4, "retired hurt"),
    ball(7),
]


def test_every_kind_of_extra_by_hand():
    found, balls = first_innings(AWKWARD_OVER, penalty_runs={"pre": 5, "post": 5})
    over = balls[:10]
    assert over["runs"].tolist() == [5, 7, 5, 2, 1, 1, 5, 5, 4, 7]
    assert over["balls_left"].tolist() == [120, 120, 120, 120, 119, 119, 118, 117, 116, 115]
    assert over["wickets_lost"].tolist() == [0] * 5 + [1] + [2] * 4
    assert (
        over["striker_out"].tolist() == over["bowlers_wicket"].tolist() == [0] * 4 + [1] + [0] * 5
    )
    assert found.first_innings == 52
    assert found.deliveries["runs_needed"][len(balls) :][:2].tolist() == [53, 52]


def test_the_games_outcomes_keep_the_real_runs_wickets_and_balls():
    _, balls = first_innings(AWKWARD_OVER)
    counts = count_outcomes(balls, np.zeros(len(balls), int))[0]
    assert (counts @ RUNS, counts[Ball.WICKET], counts[: Ball.WIDE].sum()) == (42, 2, 120)
    assert counts[Ball.WIDE :].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("kinds", "lost", "credited"),
    [
        (["bowled", "caught", "caught and bowled", "lbw", "stumped", "hit wicket"], 1, 1),
        (["run out", "retired out", "obstructing the field", "timed out"], 1, 0),
        (["handled the ball", "hit the ball twice"], 1, 0),
        (["retired hurt", "retired not out"], 0, 0),
    ],
)
def test_dismissals_and_retirements(kinds, lost, credited):
    for kind in kinds:
        _, balls = first_innings([ball(kind=kind), *DOTS[1:]])
        assert (balls["wickets_lost"][-1], balls["bowlers_wicket"].sum()) == (lost, credited), kind


def test_a_miscounted_over_shifts_nothing_after_it():
    _, balls = first_innings(DOTS[:5], [*DOTS, ball()], miscounted_overs={"0": {"balls": 5}})
    left = [120, 119, 118, 117, 116, 114, 113, 112, 111, 110, 109, 109, 108]
    assert balls["balls_left"][:13].tolist() == left


def test_super_overs_are_no_part_of_a_tie():
    extra = [innings(team, [ball(6)] * 6, super_over=True) for team in TEAMS * 2]
    found = read(match(None, None, *extra, outcome={"result": "tie", "eliminator": TEAMS[1]}))
    assert (found.first_innings, found.chase_won, len(found.deliveries)) == (120, None, 240)
    assert (
        read(match(outcome={"winner": TEAMS[1], "method": "Lost fewer wickets"})).chase_won is None
    )
    assert [read(match(outcome={"winner": team})).chase_won for team in TEAMS] == [False, True]


def test_substitutes_and_a_second_bowler_in_an_over_are_people_of_their_own():
    over = [*DOTS[:3], *[ball(batter="Sub", bowler="Y")] * 3]
    document = match(innings(TEAMS[0], over, *[DOTS] * 19), registry={"people": {"Y": "1f"}})
    document["info"]["players"] = {TEAMS[0]: ["B", "A", "Unused"]}
    found = read(document)
    assert [found.people[at].key for at in found.deliveries["bowler"][2:4]] == ["Z", "1f"]
    positions = {each.name: each.position for each in found.people if each.team == TEAMS[0]}
    assert positions == {"A": 1, "B": 2, "Sub": 3, "Unused": None, "Z": None}


def test_keys_of_a_later_version_change_nothing():
    def with_more(node):
        if isinstance(node, dict):
            return {key: with_more(each) for key, each in node.items()} | {"new": [{"x": None}]}
        return list(map(with_more, node)) if isinstance(node, list) else node

    plain, later = read(match()), read(with_more(match()))
    assert later[:-1] == plain[:-1]
    assert later.deliveries.tolist() == plain.deliveries.tolist()


def chase(overs, **keys):
    return innings(TEAMS[1], *[DOTS] * overs, **keys)


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (match(outcome={"result": "no result"}) | {"innings": []}, "no result"),
        (match(outcome={"winner": TEAMS[0], "method": "D/L"}), "rain rule"),
        (match(outcome={"result": "tie", "method": "VJD"}), "rain rule"),
        (match(outcome={"winner": TEAMS[0], "method": "Awarded"}), "awarded"),
        (match(None, chase(10, target={"overs": 9.2, "runs": 69})), "shortened"),
        (match(innings(TEAMS[0], *[DOTS] * 16), chase(16)), "shortened"),
        (match(None, {"team": TEAMS[1], "forfeited": True}), "not two innings"),
        (match(None, chase(25)), "over 20 overs"),
        (match(match_type="ODI", overs=50), "ODI"),
        ({"info": {"match_type": "Test"}}, "Test"),
        (match(balls_per_over=5), "5-ball overs"),
        (match(overs=10), "10 overs"),
    ],
)
def test_other_matches_are_left_out_with_the_reason(document, reason):
    assert read(document) == LeftOut(reason)


def test_a_side_that_is_all_out_early_played_a_full_match():
    collapse = innings(TEAMS[0], [ball(kind="bowled")] * 6, [ball(1, "lbw")] * 3, absent_hurt=["K"])
    assert read(match(collapse, chase(1), match_type="IT20")).first_innings == 3


@pytest.mark.parametrize("name", ["league", "league.zip"])
def test_clutter_is_passed_over_and_other_kinds_are_counted(tmp_path, name):
    files = {"inner/1.json": match(), "2.JSON": json.dumps(match()).encode("utf-8-sig")}
    files |= {f"{number}.json": match(match_type="ODI") for number in (3, 4)}
    files |= {"README.txt": b"Hello", "__MACOSX/1.json": b"\0", "._2.json": b"\0"}
    path = write(tmp_path / name, files)
    with match_files(path) as found:
        matches, left_out = read_matches(path, found)
    assert (len(matches), left_out) == (2, {"ODI": 2})


WHOLE = json.dumps(match()).encode()


@pytest.mark.parametrize("name", ["league", "league.zip"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "is empty"),
        ({"README.txt": b""}, "no JSON match files"),
        ({"README.txt": b"", "1.csv": b"", "1_info.csv": b""}, "holds CSV"),
        ({"1.yaml": b""}, "holds YAML"),
        ({"ipl_json.zip": b""}, "Give the path of .*ipl_json.zip"),
        ({"1.json": match(match_type="ODI")}, r"no full-length T20 match. Left out: ODI \(1\)"),
        ({"1.json": WHOLE, "2.json": WHOLE[:999]}, "/2.json is damaged: not valid JSON"),
        ({"2.json": b""}, "/2.json is damaged"),
        ({"2.json": b"\xff\xff"}, "/2.json is damaged"),
        ({"2.json": b"[" * 10**5}, "/2.json is damaged"),
        ({"2.json": []}, "/2.json is damaged: not a Cricsheet match"),
        ({"2.json": WHOLE.replace(b'"total": 1', b'"total": -1')}, "deliveries.0.runs.total"),
        ({"2.json": WHOLE.replace(b'"total": 1', b'"total": 0')}, "more runs than its total"),
        ({"2.json": match(dates=["01/02/2030"])}, "info.dates.0"),
        ({"2.json": match(outcome={"winner": "Nobody"})}, "Nobody, did not bat"),
        ({f"{n}.json": b"" for n in range(7)}, "4.json is damaged.* So are 2 more"),
    ],
)
def test_a_bad_download_gets_the_cause(tmp_path, name, files, message):
    with pytest.raises(UsageError, match=message):
        Cricket(cricsheet=write(tmp_path / name, files))


def test_a_blank_path_is_not_the_working_folder():
    with pytest.raises(UsageError, match="is blank"):
        Cricket(cricsheet="")


def test_a_missing_cut_or_corrupt_zip_gets_the_cause(tmp_path):
    path = tmp_path / "league.zip"
    with pytest.raises(UsageError, match="does not exist"):
        Cricket(cricsheet=path)
    data = write(path, {"7.json": match()}).read_bytes()
    for broken, message in (
        (data[:-30], "cannot be opened as a zip"),
        (data[:60] + bytes(20) + data[80:], r"league.zip/7.json cannot be read"),
    ):
        path.write_bytes(broken)
        with pytest.raises(UsageError, match=message):
            Cricket(cricsheet=path)


@pytest.mark.parametrize("name", ["league", "league.zip"])
@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES", "MAX_FILE_BYTES"])
def test_a_download_past_a_limit_is_refused_unread(tmp_path, monkeypatch, name, limit):
    monkeypatch.setattr(_archive, limit, 1)
    monkeypatch.setattr(_archive.MatchFile, "read", None)
    with pytest.raises(UsageError, match=r"past the (size )?limit"):
        Cricket(cricsheet=write(tmp_path / name, {"1.json": WHOLE, "2.json": WHOLE}))
