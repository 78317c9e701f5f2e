"""An incident: the evidence that there is to find, and the truth behind it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Kind = Literal["look_alike", "takeover", "transitive"]

KINDS: tuple[Kind, ...] = ("look_alike", "takeover", "transitive")


class Logs(NamedTuple):
    odd_traffic: bool
    reads: tuple[str, ...]


class Dependents(NamedTuple):
    teams: tuple[str, ...] = ()
    pinned: str | None = None  # a team that stayed on the old publisher's release
    parent: str | None = None  # the package that pulls this one in


class Package(NamedTuple):
    """Evidence only: a harmless package can show any of it. None is a finding not yet made."""

    name: str
    kind: Kind  # why it was flagged
    high_alert: bool
    odd_origin: bool | None = None
    logs: Logs | None = None
    dependents: Dependents | None = None

    @property
    def reads(self) -> tuple[str, ...]:
        return self.logs.reads if self.logs else ()


class Incident(NamedTuple):
    packages: Mapping[str, Package]
    secrets: tuple[str, ...]
    critical: frozenset[str]
    teams: tuple[str, ...]
    deadline: int
    budget: int  # steps in all
    malicious: tuple[str, ...]

    @property
    def exposed(self) -> set[str]:
        return {secret for name in self.malicious for secret in self.packages[name].reads}

    @property
    def affected(self) -> set[str]:
        return {team for name in self.malicious for team in teams_running(name, self.packages)}


def teams_running(name: str, packages: Mapping[str, Package]) -> tuple[str, ...]:
    """As far as the findings in `packages` go."""
    dependents = packages[name].dependents or Dependents()
    return teams_running(dependents.parent, packages) if dependents.parent else dependents.teams
