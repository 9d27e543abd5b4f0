"""Writes an evaluation to files: a JSON summary, TREC qrels and run files, and a self-contained HTML page."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import jinja2
from matplotlib.figure import Figure

from trailrank.backend.data_directory import ReportDirectory
from trailrank.backend.evaluation.dataset import EvaluationQuery
from trailrank.backend.evaluation.metrics import Run
from trailrank.backend.evaluation.runner import Evaluation
from trailrank.backend.evaluation.significance import Estimate
from trailrank.backend.evaluation.summary import EvaluationSummary
from trailrank.backend.evaluation.tables import build_metric_table, build_slice_table, describe_evaluation

GAIN_COLOR = "#0b6e4f"
LOSS_COLOR = "#b3261e"
INCONCLUSIVE_COLOR = "#6b7280"
GRID_COLOR = "#e5e7eb"

PLOT_WIDTH_INCHES = 7
PLOT_MARGIN_INCHES = 0.7
PLOT_ROW_HEIGHT_INCHES = 0.3

_UNSAFE_ID_CHARACTER_PATTERN = re.compile(r"\s|%(?=[0-9A-Fa-f]{2})")


def write_report(evaluation: Evaluation, output_directory: Path) -> Path:
    """Write `report.json`, `qrels.txt`, `runs/*.run` and `report.html`, and return the path of the HTML page."""
    report = ReportDirectory(output_directory)
    report.runs_directory.mkdir(parents=True, exist_ok=True)
    report.summary_file.write_text(evaluation.summary.model_dump_json(indent=2), encoding="utf-8")
    report.qrels_file.write_text(_format_qrels(evaluation.queries), encoding="utf-8")
    for run_name, run in evaluation.runs.items():
        run_path = report.runs_directory / f"{run_name.replace(':', '-')}.run"
        run_path.write_text(_format_run(evaluation.queries, run, run_name), encoding="utf-8")
    report.html_file.write_text(_render_html(evaluation.summary), encoding="utf-8")
    return report.html_file


def _format_qrels(queries: Sequence[EvaluationQuery]) -> str:
    lines = []
    for query in queries:
        topic = _escape_id(query.attributes.search.id)
        for doc_id, grade in query.grades.items():
            lines.append(f"{topic} 0 {_escape_id(doc_id)} {grade}\n")
    return "".join(lines)


def _format_run(queries: Sequence[EvaluationQuery], run: Run, run_name: str) -> str:
    lines = []
    for query, ranking in zip(queries, run, strict=True):
        topic = _escape_id(query.attributes.search.id)
        for rank, doc_id in enumerate(ranking, start=1):
            score = len(ranking) + 1 - rank
            lines.append(f"{topic} Q0 {_escape_id(doc_id)} {rank} {score} {run_name}\n")
    return "".join(lines)


def _escape_id(identifier: str) -> str:
    """Percent-encode whitespace, which delimits fields in TREC files, and any `%` that would be read as an escape."""
    return _UNSAFE_ID_CHARACTER_PATTERN.sub(lambda match: quote(match.group()), identifier)


def _render_html(summary: EvaluationSummary) -> str:
    template_source = files("trailrank.backend.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Template(template_source, autoescape=True).render(
        summary=summary,
        description=describe_evaluation(summary),
        plots=_render_plots(summary),
        slice_table=build_slice_table(summary),
        metric_tables={slice_name: build_metric_table(summary, slice_name) for slice_name in summary.slices},
    )


def _render_plots(summary: EvaluationSummary) -> dict[str, str]:
    """Return the data URL of each plot by its title. There is no plot if the baseline is the only ranker."""
    gains_by_run = {
        run_name: results[summary.metric].gain
        for run_name, results in summary.slices["all"].rankers.items()
        if run_name != summary.baseline
    }
    if not gains_by_run:
        return {}
    # The last ranker is by default the served one, `auto`. The best one on these searches would overstate the gain.
    last_run_name = list(gains_by_run)[-1]
    gains_by_slice = {
        slice_name: slice_result.rankers[last_run_name][summary.metric].gain
        for slice_name, slice_result in summary.slices.items()
    }
    return {
        f"Gain in {summary.metric} over {summary.baseline}": _plot_gains(gains_by_run),
        f"Gain of {last_run_name} in each slice": _plot_gains(gains_by_slice),
    }


def _plot_gains(gains_by_label: Mapping[str, Estimate]) -> str:
    """Plot each gain and its confidence interval in one row, and return the SVG image as a data URL."""
    row_count = len(gains_by_label)
    height_inches = PLOT_MARGIN_INCHES + PLOT_ROW_HEIGHT_INCHES * row_count
    figure = Figure(figsize=(PLOT_WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for row, gain in enumerate(gains_by_label.values()):
        color = _select_color(gain)
        axes.plot(gain.mean or 0, row, "o", color=color)
        if gain.interval is not None:
            lower, upper = gain.interval
            axes.hlines(row, lower, upper, color=color, linewidth=2)
    axes.set_yticks(range(row_count), list(gains_by_label))
    axes.set_ylim(bottom=row_count - 0.5, top=-0.5)
    axes.grid(axis="x", color=GRID_COLOR)
    axes.spines[["top", "right", "left"]].set_visible(False)

    svg_buffer = io.BytesIO()
    figure.savefig(svg_buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg_buffer.getvalue()).decode()}"


def _select_color(gain: Estimate) -> str:
    if gain.interval is None:
        return INCONCLUSIVE_COLOR
    lower, upper = gain.interval
    if lower > 0:
        return GAIN_COLOR
    if upper < 0:
        return LOSS_COLOR
    return INCONCLUSIVE_COLOR
