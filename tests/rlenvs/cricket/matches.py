"""Made-up matches in Cricsheet's JSON format."""

import json
from random import Random
from zipfile import ZIP_DEFLATED, ZipFile

TEAMS = ("North Stars", "Côte Sud")
LOW_SCORING = {"out": 5, 0: 43, 1: 34, 2: 6, 4: 7, 6: 0.5, "wide": 4.5}


def name(team, number):
    return f"{team[0]} Player{number}"


def ball(runs=0, kind=None, batter="A", bowler="Z", out=None, **extras):
    total = runs + sum(extras.values())
    delivery = {"batter": batter, "non_striker": "B", "bowler": bowler}
    delivery["runs"] = {"batter": runs, "extras": total - runs, "total": total}
    if extras:
        delivery["extras"] = extras
    if kind:
        delivery["wickets"] = [{"kind": kind, "player_out": out or batter}]
    return delivery


def innings(team, *overs, **keys):
    listed = [{"over": number, "deliveries": list(over)} for number, over in enumerate(overs)]
    return {"team": team, "overs": listed, **keys}


def match(first=None, chase=None, *more, **info):
    """By default, 120 plays 114."""
    singles = [[ball(1)] * 6] * 20
    first = first or innings(TEAMS[0], *singles)
    chase = chase or innings(TEAMS[1], *singles[1:], [ball()] * 6, target={"overs": 20})
    usual = {"match_type": "T20", "balls_per_over": 6, "overs": 20, "gender": "female"}
    usual |= {"dates": ["2030-01-01"], "teams": list(TEAMS), "outcome": {"winner": TEAMS[0]}}
    return {
        "meta": {"data_version": "1.1.0"},
        "info": usual | info,
        "innings": [first, chase, *more],
    }


def played(seed, odds=LOW_SCORING):
    """A whole match. Player1 of the first team hits far more fours than anyone else."""
    rng, teams = Random(seed), TEAMS[:: -1 if seed % 2 else 1]

    def bat(team, other, target):
        overs, runs, lost, pair = [], 0, 0, [1, 2]
        while len(overs) < 20 and lost < 10 and runs < target:
            bowler, legal = name(other, 7 + len(overs) % 5), 0
            overs.append([])
            while legal < 6 and lost < 10 and runs < target:
                batter = name(team, pair[0])
                now = odds | ({4: 3 * odds[4]} if batter == name(TEAMS[0], 1) else {})
                (event,) = rng.choices(list(now), list(now.values()))
                keys = {"out": {"kind": "caught"}, "wide": {"wides": 1}}.get(event, {"runs": event})
                overs[-1].append(ball(batter=batter, bowler=bowler, **keys))
                overs[-1][-1]["non_striker"] = name(team, pair[1])
                runs, legal = runs + overs[-1][-1]["runs"]["total"], legal + (event != "wide")
                if event == "out":
                    lost, pair[0] = lost + 1, lost + 3
                pair = pair[::-1] if (event == 1) != (legal == 6) else pair
        return overs, runs

    first, total = bat(*teams, 999)
    chase, chased = bat(*teams[::-1], total + 1)
    return match(
        innings(teams[0], *first),
        innings(teams[1], *chase, target={"overs": 20, "runs": total + 1}),
        outcome={"result": "tie"} if chased == total else {"winner": teams[chased > total]},
        players={team: [name(team, number) for number in range(1, 12)] for team in teams},
        toss={"decision": "bat" if seed % 4 else "field"},
    )


def total_of(innings):
    return sum(each["runs"]["total"] for over in innings["overs"] for each in over["deliveries"])


def write(path, files):
    """A folder or a zip. Documents are written as JSON, and bytes as they are."""
    files = {
        name: each if isinstance(each, bytes) else json.dumps(each).encode()
        for name, each in files.items()
    }
    if path.suffix == ".zip":
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            for file, data in files.items():
                archive.writestr(file, data)
        return path
    path.mkdir(exist_ok=True)
    for file, data in files.items():
        (path / file).parent.mkdir(exist_ok=True)
        (path / file).write_bytes(data)
    return path
