"""The report's sections."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING

from bfr_gpu import __version__, plot
from bfr_gpu.algorithm.choose_k import Sweep
from bfr_gpu.insights import overview
from bfr_gpu.insights.profile import Profile
from bfr_gpu.insights.text import Grid, amount, number, printable
from bfr_gpu.outputs.atomic import StrPath, atomic_output, check_output
from bfr_gpu.plot.map import MOST_OUTLINED
from bfr_gpu.report.figures import figure

if TYPE_CHECKING:
    from bfr_gpu.estimator import BFR

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DETAIL_LINES = 5000  # over all clusters, which bounds the size of the page


def write_report(
    model: "BFR", path: StrPath, *, title: str = "Clusters", sweep: Sweep | bool = True
) -> None:
    """Write the page to `path`. `sweep` is a table of k, or whether to work one out."""
    check_output(path)
    page = render_report(model, title=title, sweep=sweep)
    with atomic_output(path) as file:
        file.write(page.encode())


def render_report(model: "BFR", *, title: str = "Clusters", sweep: Sweep | bool = True) -> str:
    """The page as text. It has no scripts, and refers to no other file."""
    profile, heading = model.profile(), escape(printable(title))
    sections = {
        "Clusters": _clusters(model, profile),
        "Profiles": _profiles(profile),
        "Stream": _stream(model),
        "Number of clusters": _choice_of_k(model, sweep),
    }
    links = "".join(f'<a href="#s{i}">{name}</a>' for i, name in enumerate(sections))
    body = "".join(
        f'<section id="s{i}"><h2>{name}</h2>\n{"".join(parts)}</section>\n'
        for i, (name, parts) in enumerate(sections.items())
    )
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{heading}</title><style>\n{style}</style></head>\n"
        f"<body><h1>{heading}</h1><nav>{links}</nav>\n{_facts(model)}{_cautions(model, profile)}\n"
        f"{body}<footer>Made by bfr-gpu {__version__}.</footer></body></html>\n"
    )


def _paragraph(text: str, kind: str = "plain") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def _table(grid: Grid) -> str:
    return f'<div class="table" tabindex="0">{grid.html()}</div>'


def _folded(summary: str, grid: Grid) -> str:
    return f"<details><summary>{escape(summary)}</summary>{_table(grid)}</details>\n"


def _facts(model: "BFR") -> str:
    facts = {
        "rows": amount(model.n_samples_seen_),
        "columns": amount(model.n_features_in_),
        "clusters": amount(model.n_clusters_),
        "assignment": model.assignment,
        "standardized": "yes" if model.standardize else "no",
        "sum of squares": number(model.inertia_),
    }
    items = (f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _cautions(model: "BFR", profile: Profile) -> str:
    gaps = overview.Gaps.of_model(model)
    cautions = [f"Skipped {gaps.describe()}." if gaps.n_skipped else None]
    cautions.append(overview.dominance_warning(model, profile))
    return "".join(_paragraph(text, "caution") for text in cautions if text)


def _clusters(model: "BFR", profile: Profile) -> Iterator[str]:
    shapes = "Ellipses reach two standard deviations, and dots are sampled rows"
    shapes = shapes if len(profile.columns) > 1 else "Each bell is a cluster's Gaussian"
    caption = f"{shapes}. A CS group summarises rows outside the clusters; an RS row stands alone."
    if len(profile.columns) > 1 and len(profile.sizes) > MOST_OUTLINED:
        caption += f" Only the {MOST_OUTLINED} largest are outlined; black dots mark the others."
    if len(profile.columns) > 2:
        caption += " Clusters that overlap here may lie apart in other directions."
    yield figure(plot.clusters, model, 6 if len(profile.columns) > 1 else 3.5, caption)
    if not model._held.has_rows:
        yield _paragraph("The model was saved without rows, so the sample and RS are not drawn.")
    yield _table(profile.overview())


def _profiles(profile: Profile) -> Iterator[str]:
    k, d = profile.means.shape
    caption = "Contrast is a cluster's mean less the overall mean, in overall standard deviations."
    yield figure(plot.profiles, profile, 2 + 0.2 * min(k, 30), caption)
    most = min(max(_DETAIL_LINES // k, 5), 100)
    shown = profile.largest(_DETAIL_LINES // most)
    columns = "every column" if d <= most else f"the {most} columns that most set it apart"
    clusters = "a cluster" if len(shown) == k else f"one of the {len(shown):,} largest clusters"
    yield _paragraph(f"Open {clusters} for its mean and spread in {columns}.")
    yield '<div class="folds" tabindex="0">'
    for i in shown:
        yield _folded(profile.heading(i), profile.detail(i, most))
    yield "</div>"


def _stream(model: "BFR") -> Iterator[str]:
    caption = "The three sets as the rows were read. Only RS holds rows; the others are summaries."
    yield figure(plot.history, model, 3.5, caption)
    yield _table(overview.sets_grid(model))


def _choice_of_k(model: "BFR", sweep: Sweep | bool) -> Iterator[str]:
    table = sweep if isinstance(sweep, Sweep) else model.sweep_
    if table is None and sweep and overview.can_sweep(model):
        table = model.sweep(max(model.max_clusters, min(2 * model.n_clusters_, 1024)))
    if table is None:
        why = ", as the model holds no sample of the rows" if sweep else ""
        yield _paragraph(f"Other numbers of clusters were not compared{why}.")
        return
    yield _paragraph(overview.sweep_verdict(table))
    yield figure(plot.sweep, table, 3.5, "Estimated from the sample, without reading the data.")
    yield _folded("Every k tried", overview.sweep_grid(table))
