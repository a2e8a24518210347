"""An evaluation's summary.json and report.html."""

import functools
import importlib.util
import json
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.text import duration
from whorl.lab.results import stats
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.results.summary import Summary, summarise

if TYPE_CHECKING:
    import jinja2


def write(kept: ResultsFolder, with_charts: bool = True) -> Summary:
    manifest, rows = kept.manifest(), kept.rows()
    if not rows:
        raise UsageError(f"{kept.folder} has no finished rollout yet.")
    kept.save("summary.json", summary := summarise(rows, manifest))
    tasks: dict[str, list[Row]] = {}
    for row in rows:
        tasks.setdefault(row.task, []).append(row)
    page = _template().render(
        summary=summary,
        manifest=manifest,
        record=json.dumps(manifest, indent=2, ensure_ascii=False),
        tasks=tasks,
        charts=_charts(rows) if with_charts else {},
        most_at_once=1
        + max((number for row in rows for _, number in stats.concurrency(row.agents)), default=0),
    )
    files.replace(kept.folder / "report.html", page.encode(), 0o644)
    return summary


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    pages = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {
        "duration": lambda seconds: duration(round(seconds, 1)),
        "mean": statistics.fmean,
        "number": "{:,.0f}".format,
    }
    return pages.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))


def _charts(rows: list[Row]) -> dict[str, str]:
    if importlib.util.find_spec("matplotlib") is None:
        return {}
    from whorl.lab.results import charts

    return charts.all_of(rows)
