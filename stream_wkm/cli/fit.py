"""The fit command."""

import logging
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack, closing, suppress

import numpy as np

from stream_wkm.checkpoint import Folder, Snapshot
from stream_wkm.cli.files import Files, no_usable_event, open_files, report_rejects
from stream_wkm.cli.logs import counted, progress_bar
from stream_wkm.core.params import MIN_WEIGHT
from stream_wkm.formats.base import Batch, InputError
from stream_wkm.service.config import Config
from stream_wkm.service.job import Job, Plan
from stream_wkm.service.settings import FIELDS, FITTING, MODEL
from stream_wkm.transports.base import OutputClosed
from stream_wkm.transports.rejects import reject_lines

log = logging.getLogger(__name__)


def fit(config: Config, arguments: Namespace) -> None:
    job = Job(Plan(config.given(MODEL), config.given(FIELDS)))
    job.open()
    with ExitStack() as stack, suppress(OutputClosed):
        files = open_files(stack, config, arguments.stop)
        folder = stack.enter_context(closing(Folder(config["checkpoint"]))) if config["checkpoint"] else None
        batches = _read_all(job, files)
        ids = _fit(job, batches, config)
        if folder:
            if older := folder.names():
                log.warning(
                    "%s held a model already; that is now the previous checkpoint, %s", folder.path, older[-1]
                )
            folder.add(Snapshot(job.model, {"source": files.input.source.name}, job.fields))
        ends = np.cumsum([len(batch.points) for batch in batches])
        for batch, batch_ids in zip(batches, np.split(ids, ends[:-1]), strict=True):
            labels = job.model.describe(batch.points, batch_ids, job.options.details, job.options.top)
            files.output.send(job.render(batch, labels))
        files.output.mark(closed=True)
        files.output.sync()
        files.output.publish()


def _read_all(job: Job, files: Files) -> list[Batch]:
    source = files.input.source
    batches: list[Batch] = []
    with progress_bar(source.name, total=source.size, unit="B", unit_scale=True) as show:
        while not (batches and batches[-1].chunk.last):
            if (chunk := files.input.read()) is not None:
                batches.append(job.format.parse(chunk))
                job.vet(batches[-1])
                files.rejects.write(reject_lines(batches[-1]))
                show(source.consumed, source.size)
    rejects = Counter(reject.reason for batch in batches for reject in batch.rejects)
    report_rejects(rejects, files.rejects.name)
    if not any(len(batch.points) for batch in batches):
        raise no_usable_event(source, rejects)
    return batches


def _gather(batches: list[Batch]) -> np.ndarray:
    """All the points. Each batch is left with a view of its own, so that they are not held twice."""
    rows, first = sum(len(batch.points) for batch in batches), batches[0].points
    points, start = np.empty((rows, first.shape[1]), first.dtype), 0
    for batch in batches:
        own = points[start : (start := start + len(batch.points))]
        own[:], batch.points = batch.points, own
    return points


def _fit(job: Job, batches: list[Batch], config: Config) -> np.ndarray:
    points = _gather([batch for batch in batches if len(batch.points)])
    weights = [batch.weights for batch in batches if batch.weights is not None]
    if weights and not any((some >= MIN_WEIGHT).any() for some in weights):
        raise InputError(
            f"there is nothing to fit: every weight is 0, or under {MIN_WEIGHT:g}; check --weight"
        )
    with progress_bar("fitting") as show:
        report = job.model.fit(
            points,
            np.concatenate(weights) if weights else None,
            **config.given(FITTING),
            progress=show,
        )
    log.info("fitted %s to %s", counted(len(report.loads), "cluster"), counted(len(points), "event"))
    iterations = counted(report.iterations, "iteration")
    if report.converged:
        log.info("converged after %s", iterations)
    elif not report.note:
        log.warning("not converged after %s; raise --max-iter or --tol, or lower --alpha", iterations)
    paused = job.model.status().paused
    loads = report.loads[~paused]
    log.info("loads from %.3f to %.3f of target; distortion %.6g", min(loads), max(loads), report.distortion)
    if report.note:
        log.warning("%s", report.note)
    return report.ids
