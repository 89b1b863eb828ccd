"""The logger and progress reporting. Both use stderr, so that stdout contains only results."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from functools import partial
from itertools import batched

type ProgressCallback = Callable[[int], None]  # takes the number of newly completed steps

logger = logging.getLogger("topcap")

LOG_INTERVAL_SECONDS = 30  # shows activity in a log file without flooding it


def track_progress[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield `items`, and report progress after each one."""
    with create_progress_reporter(total, description) as advance:
        for item in items:
            yield item
            advance(1)


def track_batches[Item](
    items: Sequence[Item], batch_size: int, description: str
) -> Iterator[list[Item]]:
    """Yield `items` in lists of up to `batch_size`, and report progress after each list."""
    with create_progress_reporter(len(items), description) as advance:
        for batch in map(list, batched(items, batch_size)):
            yield batch
            advance(len(batch))


def create_progress_reporter(
    total: int, description: str
) -> AbstractContextManager[ProgressCallback]:
    """Return a context that reports progress: as a bar on a terminal, and otherwise in the log."""
    if total > 1 and sys.stderr.isatty():
        return _show_progress_bar(total, description)
    return _log_progress(total, description)


@contextmanager
def _show_progress_bar(total: int, description: str) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=120,  # indexing advances in bursts, so a short window is unstable
    ) as progress:
        task_id = progress.add_task(description, total=total)
        yield partial(progress.advance, task_id)


@contextmanager
def _log_progress(total: int, description: str) -> Iterator[ProgressCallback]:
    """Log the progress. Its rate excludes the first update, as that of rich's bar does.

    Models load lazily, so the first update includes their download, conversion and compilation.
    """
    first_update_time = last_log_time = time.monotonic()
    first_update_count = completed = 0

    def advance_progress(step_count: int) -> None:
        nonlocal completed, first_update_count, first_update_time, last_log_time
        now = time.monotonic()
        if not completed:
            first_update_time, first_update_count = now, step_count
        completed += step_count
        if now - last_log_time > LOG_INTERVAL_SECONDS and 0 < completed < total:
            message = f"{description}: {completed} of {total}"
            if timed_count := completed - first_update_count:
                seconds = (now - first_update_time) / timed_count * (total - completed)
                message += f", {timedelta(seconds=round(seconds))} left"
            logger.info("%s", message)
            last_log_time = now
        elif completed == first_update_count:
            last_log_time = now  # the first estimate needs a whole interval of timed steps

    yield advance_progress
