"""Record finished runs as a published result, and rebuild the manual's tables from the records.

python -m benchmarks.results --add cpu_demo outputs/RUN --commit 1a2b3c4 --machine "one Xeon core"
"""

import argparse
from pathlib import Path

from benchmarks.results.curves import curves_svg
from benchmarks.results.record import add
from benchmarks.results.tables import compared, with_tables
from rlenvs import UsageError

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("--add", nargs=2, metavar=("NAME", "RUN"), help="replaces the same seed's")
    parser.add_argument("--commit", help="of the code that made the run")
    parser.add_argument("--machine", help="that it ran on, in words")
    given = parser.parse_args()
    if given.add and not (given.commit and given.machine):
        parser.error("--add needs --commit and --machine")
    try:
        if given.add:
            print(add(given.add[0], Path(given.add[1]), given.commit, given.machine))
        for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
            text = page.read_text(encoding="utf-8")
            page.write_text(with_tables(text), encoding="utf-8")
            if results := compared(text):
                page.with_suffix(".svg").write_bytes(curves_svg(results))
    except UsageError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
