"""The commands that describe a saved model."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from bfr_gpu.cli import options
from bfr_gpu.cli.terminal import remark, show, show_json

if TYPE_CHECKING:
    from bfr_gpu.algorithm.choose_k import Sweep
    from bfr_gpu.estimator import BFR
    from bfr_gpu.insights.profile import Profile

_MOST_CLUSTERS, _MOST_COLUMNS = 20, 12  # in detail, unless more are asked for

WithSweep = Annotated[bool, options.flag("--sweep", "Compare numbers of clusters.")]


def inspect(
    model_in: options.ModelIn,
    cluster: Annotated[
        list[int] | None, options.option("I", "Show every column of this cluster. Repeatable.")
    ] = None,
    with_sweep: WithSweep = False,
    max_clusters: options.MaxClusters = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Show each cluster's size, mean, spread and traits."""
    from bfr_gpu.cli import files, results
    from bfr_gpu.insights.overview import sets_grid, sweep_grid, sweep_verdict

    model = files.load_model(model_in, backend=backend or "auto")
    profile, sweep = model.profile(), _sweep(model, with_sweep, max_clusters)
    if as_json:
        swept = {} if sweep is None else {"sweep": sweep._asdict()}
        show_json(profile.to_dict() | results.fit_facts(model) | swept)
    elif cluster or sweep:
        tables = [] if sweep is None else [sweep_grid(sweep).text(), sweep_verdict(sweep)]
        show(*(_detail(profile, i, None) for i in cluster or ()), *tables)
    else:
        show(*_clusters(profile), sets_grid(model).text(), results.error_line(model))


def report(
    model_in: options.ModelIn,
    out: Annotated[str, options.option("FILE", "The .html file to write.")],
    with_sweep: Annotated[
        bool, options.flag("--sweep/--no-sweep", "Compare numbers of clusters (the default).")
    ] = True,
    max_clusters: options.MaxClusters = None,
    backend: options.Backend = None,
    quiet: options.Quiet = False,
) -> None:
    """Write pictures and tables as one HTML page. Needs the plot extra."""
    from bfr_gpu.cli import files

    files.check_outputs([model_in], out=out)
    from bfr_gpu.report import write_report

    model = files.load_model(model_in, backend=backend or "auto")
    title = f"Clusters of {os.path.basename(model_in)}"
    write_report(model, out, title=title, sweep=_sweep(model, False, max_clusters) or with_sweep)
    if not quiet:
        remark(f"Wrote {out}.")


def _sweep(model: "BFR", asked: bool, max_clusters: int | None) -> "Sweep | None":
    if max_clusters is not None:
        return model.sweep(max_clusters)
    return (model.sweep_ or model.sweep()) if asked else None


def _clusters(profile: "Profile") -> Iterator[str]:
    k, d = profile.means.shape
    yield profile.overview().text()
    if k <= _MOST_CLUSTERS:
        yield from (_detail(profile, i, _MOST_COLUMNS) for i in range(k))
    if k > _MOST_CLUSTERS or d > _MOST_COLUMNS:
        yield "For the mean and spread of every column, add --cluster I or --json."


def _detail(profile: "Profile", cluster: int, most: int | None) -> str:
    table = profile.detail(cluster, most).text()
    return f"{profile.heading(cluster)}\n{table}"
