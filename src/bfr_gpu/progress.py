"""A progress bar on stderr, or in a notebook's output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(shown: bool, action: str, n_rows: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of rows done so far."""
    if not shown:
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    class Unread(Console):
        def on_broken_pipe(self) -> None:
            self.quiet = True  # the job is worth more than its bar

    columns = (
        bars.TextColumn(action),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,.0f} rows"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Unread(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(action, total=n_rows)
        yield lambda done: bar.update(task, completed=done)
        bar.update(task, total=bar.tasks[0].completed)
