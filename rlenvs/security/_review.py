"""The review after an incident: the case file held against the truth."""

from collections.abc import Collection, Sized
from math import inf
from typing import NamedTuple, Self

from rlenvs.security._case import Case
from rlenvs.security._incident import KINDS, Incident


class Tally(NamedTuple):
    """For packages, secrets or teams."""

    done: float  # the share of those that needed action
    needless: int  # false positives
    sound: int  # how many needed none

    @property
    def net(self) -> float:
        """Acting on all of them, or blindly on some, comes to nothing."""
        return self.done - self.needless / self.sound


class Review(NamedTuple):
    packages: Tally
    secrets: Tally
    teams: Tally
    breach: bool

    @classmethod
    def of(cls, case: Case, incident: Incident, *, breach: bool) -> Self:
        lasting = case.rotated.keys() - stolen(case, incident)
        return cls(
            _tally(case.quarantined, incident.malicious, incident.packages),
            _tally(lasting, incident.exposed, case.secrets),
            _tally(case.notified, incident.affected, case.teams),
            breach,
        )

    @property
    def contained(self) -> bool:
        return self.packages.done == 1 and not self.breach

    @property
    def score(self) -> float:
        percent = 35 * self.packages.net + 35 * self.secrets.net + 20 * self.teams.net
        return max(0.0, percent + 10 * self.contained) / 100

    def figures(self) -> dict[str, float]:
        return {
            "quarantined": self.packages.done,
            "rotated": self.secrets.done,
            "notified": self.teams.done,
            "contained": float(self.contained),
            "breach": float(self.breach),
            "false_positives": float(sum(self.false_positives().values())),
        }

    def false_positives(self) -> dict[str, int]:
        return {name: getattr(self, name).needless for name in ("packages", "secrets", "teams")}


def _tally(acted: Collection[str], needed: Collection[str], everything: Sized) -> Tally:
    hits = sum(name in needed for name in acted)
    return Tally(hits / len(needed), len(acted) - hits, len(everything) - len(needed))


def stolen(case: Case, incident: Incident, at: float = inf) -> set[str]:
    """The secrets in the attacker's hands after step `at`, if nothing more is done."""
    return {
        secret
        for name in incident.malicious
        for secret in incident.packages[name].reads
        if case.holds(name, secret, at)
    }


def caught_by_kind(case: Case, incident: Incident) -> dict[str, float]:
    """Only for the kinds of attack that this incident has."""
    shares: dict[str, float] = {}
    for kind in KINDS:
        if names := [name for name in incident.malicious if incident.packages[name].kind == kind]:
            shares[kind] = sum(name in case.quarantined for name in names) / len(names)
    return shares


def debrief(incident: Incident, review: Review) -> str:
    ending = "Breach." if review.breach else "Contained." if review.contained else "Not contained."
    return (
        f"Malicious: {', '.join(incident.malicious)}. "
        f"Exposed: {', '.join(sorted(incident.exposed))}. "
        f"Affected: {', '.join(sorted(incident.affected))}. {ending}"
    )
