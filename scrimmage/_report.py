"""report.html: one file that opens offline."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from omegaconf import OmegaConf

from scrimmage._console import interval
from scrimmage._plots import Rows, figures
from scrimmage._records import EpisodeRecord, Summary
from scrimmage._verdict import by_policy, standing

_TRANSCRIPTS = 6  # the first seeds, so that none is picked for how it looks


def render_report(
    summary: Summary, episodes: Sequence[EpisodeRecord], rows: Rows, config: Mapping[str, Any]
) -> str:
    played = by_policy(episodes)
    shown = [name for name in ("untrained", "trained") if name in played] or list(played)[:1]
    templates = Environment(
        loader=PackageLoader("scrimmage", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html.jinja").render(
        summary=summary,
        figures=[
            (caption, b64encode(svg.encode()).decode())
            for caption, svg in figures(summary, episodes, rows)
        ],
        transcripts=list(zip(*(played[name][:_TRANSCRIPTS] for name in shown), strict=True)),
        config=OmegaConf.to_yaml(dict(config)),
        interval=interval,
        standing=standing,
    )
