"""The speed of each interface, as ratios to baselines that are measured in the same run."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from topcap_benchmarks.indexes import get_index_directory
from topcap_benchmarks.onnx_baseline import OnnxBaseline
from topcap_benchmarks.processes import (
    measure_caption_command,
    measure_command,
    measure_python,
    scale_repeat_count,
    time_call,
)
from topcap_benchmarks.report import (
    BASELINE_COLOR,
    MEASUREMENT_COLUMNS,
    TOPCAP_COLOR,
    Report,
    Row,
    add_baseline,
    create_figure,
    create_measurement,
    format_table,
)
from topcap_engine.captioning.backends.index import IndexBackend
from topcap_engine.captioning.captioner import Captioner
from topcap_engine.common.arrays import Floats
from topcap_engine.common.progress import logger
from topcap_engine.encoders.registry import get_encoder_spec
from topcap_engine.index.index import Index
from topcap_engine.index.writer import open_writer
from topcap_evaluation.evaluation_set import EvaluationSet, build_evaluation_set
from topcap_formats.readers.reader import read_dataset
from topcap_indexer.build import build_index
from topcap_indexer.diff import sample_entries
from topcap_indexer.fitting.fit import sample_fit_records
from topcap_indexer.verbs.table import fit_verb_table

MAX_PHOTOS = 500
WARM_UP_PHOTO_COUNT = 128  # builds and compiles the encoders, a one-time cost that is not measured
LATENCY_PHOTO_COUNT = 50
PROCESS_REPEAT_COUNT = 5
THROUGHPUT_BASELINE = "ONNX Runtime float32"
STARTUP_BASELINE = "import torch, timm"


def run_speed_benchmark(
    dataset_path: Path, output_directory: Path, *, encoder: str, limit: int | None
) -> Report:
    """Build a new index of a dataset and caption its test photos, on the CPU."""
    dataset = read_dataset(dataset_path, default_split="test")
    photo_count = min(limit or MAX_PHOTOS, MAX_PHOTOS)
    photos = [dataset.root / entry.path for entry in sample_entries(dataset.entries, photo_count)]
    index_directory = get_index_directory(dataset_path, f"{encoder}-speed", output_directory)
    with tempfile.TemporaryDirectory() as directory:
        warm_up_count = min(photo_count, WARM_UP_PHOTO_COUNT)
        build_index(dataset_path, directory, encoder=encoder, limit=warm_up_count, device="cpu")

    # Half of the baseline runs before topcap and half after, which cancels a drift in CPU speed.
    midpoint = len(photos) // 2
    logger.info("Timing %s.", THROUGHPUT_BASELINE)
    baseline = OnnxBaseline(get_encoder_spec(encoder))
    first_vectors = baseline.encode_photos(photos[:midpoint])
    indexing = _measure_indexing(dataset_path, index_directory, encoder=encoder, limit=limit)
    throughputs = [indexing, *_measure_caption_throughput(index_directory, photos)]
    logger.info("Timing %s.", THROUGHPUT_BASELINE)
    float_vectors = np.concatenate([first_vectors, baseline.encode_photos(photos[midpoint:])])

    baseline_speed = baseline.photos_per_second
    repeat_count = scale_repeat_count(PROCESS_REPEAT_COUNT, photo_count / MAX_PHOTOS)
    rows = [add_baseline(row, baseline_speed, THROUGHPUT_BASELINE) for row in throughputs]
    rows += _measure_caption_latency(index_directory, photos, repeat_count)
    rows.append(_measure_verb_table(index_directory, indexing["value"]))
    with (
        Index.open(index_directory) as index,
        build_evaluation_set(index, dataset, photo_count, "cpu") as test_set,
    ):
        rows += _measure_backend(test_set, dict(zip(photos, float_vectors, strict=True)))
    _plot_throughput(throughputs, baseline_speed, output_directory / "speed.png")
    return Report("speed", rows, format_table(rows, MEASUREMENT_COLUMNS)).save(output_directory)


def _measure_indexing(
    dataset_path: Path, index_directory: Path, *, encoder: str, limit: int | None
) -> Row:
    options = ("--encoder", encoder, "--replace", "--index", index_directory, "--device", "cpu")
    limit_option = ("--limit", limit) if limit else ()
    usage = measure_command("index", dataset_path, *options, *limit_option)
    with Index.open(index_directory) as index:
        count = index.photos.count()
    return create_measurement(
        f"index, {count} photos", count / usage.seconds, "photos/s", megabytes=usage.megabytes
    )


def _measure_caption_throughput(index_directory: Path, photos: Sequence[Path]) -> list[Row]:
    usage = measure_caption_command(photos, "--index", index_directory, "--device", "cpu")
    with Captioner(index_directory, device="cpu") as captioner:
        api_seconds = time_call(lambda: list(captioner.caption_many(photos)))
    return [
        create_measurement(
            f"caption DIRECTORY, {len(photos)} photos",
            len(photos) / usage.seconds,
            "photos/s",
            megabytes=usage.megabytes,
        ),
        create_measurement("Captioner.caption_many", len(photos) / api_seconds, "photos/s"),
    ]


def _measure_caption_latency(
    index_directory: Path, photos: Sequence[Path], repeat_count: int
) -> list[Row]:
    with Captioner(index_directory, device="cpu") as captioner:
        api_seconds = median(
            time_call(partial(captioner.caption, photo)) for photo in photos[:LATENCY_PHOTO_COUNT]
        )
    usages, baseline_seconds = [], []
    for photo in photos[:repeat_count]:
        usages.append(measure_command("caption", photo, "--index", index_directory))
        baseline_seconds.append(measure_python("-c", STARTUP_BASELINE).seconds)
    process_row = create_measurement(
        "caption PHOTO, whole process",
        median(usage.seconds for usage in usages),
        "s",
        megabytes=max(usage.megabytes for usage in usages),
    )
    return [
        add_baseline(process_row, median(baseline_seconds), STARTUP_BASELINE),
        create_measurement("Captioner.caption, median", 1000 * api_seconds, "ms"),
    ]


def _measure_verb_table(index_directory: Path, indexed_photos_per_second: float) -> Row:
    """Fit and store the verb table again, and compare its time with that of all indexing."""
    with open_writer(index_directory) as writer:
        index, models = writer.index, writer.index.models
        captions = [text for record in sample_fit_records(index) for text in record.human_captions]
        seconds = time_call(
            lambda: writer.save_fit(models, fit_verb_table(index, models, captions))
        )
        indexing_seconds = index.photos.count() / indexed_photos_per_second
    row = create_measurement("The verb table's part of index", seconds, "s")
    return add_baseline(row, indexing_seconds, "all of index")


def _measure_backend(test_set: EvaluationSet, float_vectors: Mapping[Path, Floats]) -> list[Row]:
    """Time the steps after the encoder, and compare CIDEr with that of float32 query vectors."""
    backend, samples = IndexBackend(test_set.index), test_set.samples
    seconds_per_photo = time_call(partial(test_set.compute_captions, backend)) / len(samples)
    rows = [
        create_measurement("All that follows the encoder, mean", 1000 * seconds_per_photo, "ms")
    ]
    if all(sample.path in float_vectors for sample in samples):
        quality = create_measurement("Quality", test_set.score_backend(backend).cider, "CIDEr")
        float_samples = [replace(sample, vector=float_vectors[sample.path]) for sample in samples]
        float_cider = replace(test_set, samples=float_samples).score_backend(backend).cider
        rows.append(add_baseline(quality, float_cider, "float32 query vectors"))
    return rows


def _plot_throughput(rows: list[Row], baseline: float, path: Path) -> None:
    with create_figure(path, width=8, height=2.6) as figure:
        axes = figure.subplots()
        labels = [f"{THROUGHPUT_BASELINE}, encoder alone", *(row["measure"] for row in rows)]
        colors = [BASELINE_COLOR] + [TOPCAP_COLOR] * len(rows)
        bars = axes.barh(labels, [baseline, *(row["value"] for row in rows)], color=colors)
        axes.bar_label(bars, fmt=lambda value: f" {value:.1f} ({value / baseline:.1f}×)")
        axes.set(xlabel="photos per second", xmargin=0.15)
        axes.invert_yaxis()
