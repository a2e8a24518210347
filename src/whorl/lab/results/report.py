"""Writing an evaluation's summary.json and report.html."""

import importlib.util
import json
import statistics
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.text import duration
from whorl.lab.results import predictions, stats
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.results.spending import amount_text, spent
from whorl.lab.results.summary import Summary, summarise


def write(results: ResultsFolder, with_charts: bool = True) -> Summary:
    manifest = results.manifest()
    rows = results.rows()
    if not rows:
        raise UsageError(f"{results.folder} has no finished rollout yet.")
    summary = summarise(rows, manifest)
    results.save("summary.json", summary)
    if predictions.are_made_by(manifest):
        predictions.write(results, rows)
    most_subagents = max((number for row in rows for _, number in stats.concurrency(row.agents)), default=0)
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {
        "amount": amount_text,
        "spent": spent,
        "duration": lambda seconds: duration(round(seconds, 1)),
        "mean": statistics.fmean,
        "number": "{:,.0f}".format,
    }
    page = jinja.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        summary=summary,
        manifest=manifest,
        record=json.dumps(manifest, indent=2, ensure_ascii=False),
        tasks=stats.by_task(rows),
        means=stats.means(rows),
        charts=_charts([row for row in rows if row.is_scored]) if with_charts else {},
        most_at_once=1 + most_subagents,
    )
    files.replace(results.folder / "report.html", page.encode(), 0o644)
    return summary


def _charts(rows: list[Row]) -> dict[str, str]:
    if not rows or importlib.util.find_spec("matplotlib") is None:
        return {}
    from whorl.lab.results import charts

    return charts.draw_all(rows)
