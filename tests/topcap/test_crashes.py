"""Kill each command that writes, or fill its disk.

TOPCAP_TEST_KILLS sets the number of kills of each command. Above 1, it also adds full-disk cases.
"""

import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from itertools import batched
from typing import NamedTuple

import numpy as np
import pytest

import topcap
from tests.support.datasets import copy_sample_dataset
from topcap_engine.index.artifacts import DECODER_FILENAME
from topcap_engine.index.index import Index
from topcap_engine.store.embedded import EmbeddedStore
from topcap_engine.store.factory import open_store
from topcap_engine.store.points import PHOTO_VECTOR, PHOTOS_COLLECTION, Point, Query

KILL_COUNT = int(os.environ.get("TOPCAP_TEST_KILLS", 1))
EPOCH_COUNT = 2
MACHINE_CAPTIONS_FILENAME = ".topcap-machine-captions"
CHECKPOINT_TIMEOUT_SECONDS = 600
COMMANDS = {
    "index": "index {fixtures}/dataset --index index",
    "train": f"train --index index --epochs {EPOCH_COUNT}",
    "copy": "copy {fixtures}/full-index index --replace",
    "caption-csv": "caption photos --format csv --index index",
    "caption-txt": "caption photos --format txt --index index",
}
# The CLI, with short intervals between writes. It prints a line when its imports are done.
SCRIPT = """
import sys, topcap.cli
from unittest.mock import patch
patch("topcap_indexer.sync.WRITE_BATCH_SIZE", 2).start()
patch("topcap_formats.writers.tables.MIN_FLUSH_INTERVAL_SECONDS", 0).start()
patch("topcap_formats.writers.tables.MAX_FLUSH_TIME_RATIO", 1).start()
if "train" in sys.argv:
    import topcap_training.train
    patch("topcap_training.trainer.SECONDS_BETWEEN_CHECKPOINTS", 0).start()
print(flush=True)
topcap.cli.main()
"""
# The command, the free bytes and the exit status. The store refuses to write with under 40 MB free.
FULL_DISK_CASES = [
    ("copy", 41_000_000, 1),
    ("copy", 0, 1),
    ("copy", 100_000_000, 0),
    ("index", 41_000_000, 0),
    ("index", 0, 1),
    ("index", 100_000_000, 0),
    ("caption-csv", 0, 1),
    ("caption-csv", 41_000_000, 0),
    ("train", 0, 1),
]


class Snapshot(NamedTuple):
    """Everything that a command writes in a working directory."""

    photos: dict
    decoder: bytes | None
    caption_files: dict
    temporary_files: list


@pytest.fixture(scope="module")
def fixture_directory(tmp_path_factory):
    """The sample dataset, an index of all of it, and an index of half of it."""
    directory = tmp_path_factory.mktemp("crashes")
    dataset = copy_sample_dataset(directory / "dataset")
    topcap.build_index(dataset, directory / "full-index", encoder="mobilenet")
    topcap.build_index(dataset, directory / "half-index", encoder="mobilenet", limit=5)
    return directory


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", mount_point]).returncode:
        pytest.skip("needs the permission to mount a tmpfs")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


class Workspace:
    """A working directory with the inputs of one command."""

    def __init__(self, fixture_directory, command, directory):
        self.fixture_directory = fixture_directory
        self.command = command
        self.directory = directory
        self.index = directory / "index"
        directory.mkdir()
        source = fixture_directory / (
            "half-index" if command in ("index", "copy") else "full-index"
        )
        subprocess.run(["cp", "-R", source, self.index], check=True)  # it keeps files sparse
        if command.startswith("caption"):
            ignore = shutil.ignore_patterns("*.csv")
            shutil.copytree(fixture_directory / "dataset", directory / "photos", ignore=ignore)

    @contextmanager
    def start_process(self):
        """Yield the command's process after its imports, and kill it on exit."""
        templates = COMMANDS[self.command].split()
        arguments = [template.format(fixtures=self.fixture_directory) for template in templates]
        with subprocess.Popen(
            [sys.executable, "-c", SCRIPT, *arguments],
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                assert process.stdout.readline() == "\n", process.stderr.read()
                yield process
            finally:
                process.kill()

    def run_to_completion(self):
        """Run the command, and return its duration in seconds."""
        if self.command == "train":  # a new process would import torch and trace the decoder again
            return topcap.train(self.index, epochs=EPOCH_COUNT).seconds
        with self.start_process() as process:
            start_time = time.monotonic()
            _, stderr = process.communicate()
            assert process.returncode == 0, stderr
            return time.monotonic() - start_time

    def kill_after_delay(self, seconds):
        with self.start_process() as process, suppress(subprocess.TimeoutExpired):
            process.wait(seconds)

    def kill_at_checkpoint(self):
        with self.start_process() as process:
            deadline = time.monotonic() + CHECKPOINT_TIMEOUT_SECONDS
            while not any(self.index.glob("data-*/cache/training/[!.]*")):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.02)

    def take_snapshot(self):
        with Index.open(self.index) as index:
            photos = {
                record.file.path: (record.captions, record.tags.mentions)
                for record in index.photos.iter_captioned_records()
            }
        with closing(open_store(self.index)) as store:
            decoder = store.read(DECODER_FILENAME)
        files = {path.name: path.read_bytes() for path in (self.directory / "photos").glob("*.*")}
        if content := files.get(MACHINE_CAPTIONS_FILENAME):
            files[MACHINE_CAPTIONS_FILENAME] = set(content.splitlines()) - {b""}
        return Snapshot(photos, decoder, files, list(self.directory.rglob(".topcap-partial-*")))

    def assert_recovery(self, expected_snapshot):
        """Assert that the index is usable, and that a rerun ends as an uninterrupted run does."""
        assert topcap.describe(self.index).photos >= 5
        with topcap.Captioner(self.index) as captioner:
            assert captioner.caption(self.fixture_directory / "dataset" / "coins.png").neighbours
        self.run_to_completion()
        assert self.take_snapshot() == expected_snapshot


def fill_disk(mount_point, free_bytes):
    """Create a file that leaves `free_bytes` free, and return its path."""
    filler = mount_point / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(mount_point).free - free_bytes))
    return filler


@pytest.mark.parametrize("command", COMMANDS)
def test_rerun_after_kill_matches_uninterrupted_run(command, fixture_directory, tmp_path):
    uninterrupted = Workspace(fixture_directory, command, tmp_path / "uninterrupted")
    duration = uninterrupted.run_to_completion()
    expected_snapshot = uninterrupted.take_snapshot()
    rng = random.Random(command)
    for kill_index in range(KILL_COUNT):
        workspace = Workspace(fixture_directory, command, tmp_path / str(kill_index))
        if command == "train" and kill_index == 0:
            workspace.kill_at_checkpoint()
        else:
            workspace.kill_after_delay(rng.uniform(0, duration))
        workspace.assert_recovery(expected_snapshot)
        shutil.rmtree(workspace.directory)


def test_optimize_skips_hnsw_graph_without_free_space(small_disk, caplog):
    vectors = np.random.default_rng(0).standard_normal((9000, 768))
    with closing(EmbeddedStore(small_disk, generation=1)) as store:
        store.create({PHOTO_VECTOR: 768})
        for batch in batched(enumerate(vectors), 1000):
            points = [Point(point_id, {}, {PHOTO_VECTOR: vector}) for point_id, vector in batch]
            store.upsert(PHOTOS_COLLECTION, points)
        fill_disk(small_disk, free_bytes=10_000_000)
        store.optimize()
        assert "too little disk space" in caplog.text
        assert store.search_batch([Query(vectors[7], 1)], ())[0][0].id == 7


@pytest.mark.parametrize(
    ("command", "free_bytes", "expected_status"),
    FULL_DISK_CASES if KILL_COUNT > 1 else FULL_DISK_CASES[:1],
)
def test_full_disk_is_reported_and_loses_no_data(
    command, free_bytes, expected_status, fixture_directory, small_disk, tmp_path
):
    uninterrupted = Workspace(fixture_directory, command, tmp_path / "uninterrupted")
    uninterrupted.run_to_completion()
    workspace = Workspace(fixture_directory, command, small_disk / "workspace")
    filler = fill_disk(small_disk, free_bytes)
    with workspace.start_process() as process:
        _, stderr = process.communicate()
    assert process.returncode == expected_status, stderr
    if expected_status:
        error_message = stderr.splitlines()[-1]
        assert "is full" in error_message or "No space left" in error_message
    assert "Traceback" not in stderr
    filler.unlink()
    workspace.assert_recovery(uninterrupted.take_snapshot())
