"""The one failure of an environment that a run can outlive."""

from rlenvs._errors import MachineError


class EpisodeLostError(MachineError):
    """The environment could not be reached. That says nothing of the play, so it earns nothing."""
