"""Concurrent access to the embedded store, from threads and processes."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from topcap_engine.common.errors import BusyError, StoreError
from topcap_engine.store import shards
from topcap_engine.store.embedded import EmbeddedStore
from topcap_engine.store.points import PHOTO_VECTOR, PHOTOS_COLLECTION, Point, Query

SCRIPT_PROLOGUE = """
import os, signal, sys
from pathlib import Path

import numpy as np

from topcap_engine.store.embedded import EmbeddedStore
from topcap_engine.store.points import PHOTO_VECTOR, PHOTOS_COLLECTION, Point

store = EmbeddedStore(Path(sys.argv[1]))
"""
UPSERT_SCRIPT = """
store.upsert(PHOTOS_COLLECTION, [Point(7, {"a": 1}, {PHOTO_VECTOR: np.array([0.6, 0.8])})])
"""


def create_point(id):
    return Point(id, {}, {PHOTO_VECTOR: np.array([np.cos(id / 100), np.sin(id / 100)])})


def run_script(store, script, expected_status=0):
    """Run `script` in a process that has opened the same store, and return its stdout."""
    command = [sys.executable, "-c", SCRIPT_PROLOGUE + script, store.location]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == expected_status, process.stderr
    return process.stdout


def assert_script_point_exists(store):
    (point,) = store.retrieve(PHOTOS_COLLECTION, [7], vectors=True)
    assert point.payload == {"a": 1}
    assert point.vectors[PHOTO_VECTOR] == pytest.approx([0.6, 0.8], abs=1e-3)


@pytest.fixture
def store(tmp_path):
    store = EmbeddedStore(tmp_path).get_next_generation()
    store.create({PHOTO_VECTOR: 2})
    store.upsert(PHOTOS_COLLECTION, [create_point(id) for id in (0, 20, 40, 60)])
    store.publish()
    yield store
    store.close()


def test_open_reader_neither_blocks_nor_erases_write_by_another_process(store):
    assert store.count(PHOTOS_COLLECTION) == 4
    run_script(store, UPSERT_SCRIPT)
    store.close()
    assert_script_point_exists(store)


def test_busy_readers_see_every_write_and_do_not_starve_writer(store, tmp_path):
    def poll_counts():
        reader, counts = EmbeddedStore(tmp_path), [0]
        while counts[-1] < 9:
            counts.append(reader.count(PHOTOS_COLLECTION))
        reader.close()
        return counts

    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(poll_counts) for _ in range(3)]
        for id in range(1, 6):
            store.upsert(PHOTOS_COLLECTION, [create_point(id)])
        for future in futures:
            counts = future.result(timeout=60)
            assert counts == sorted(counts)
    (hits,) = store.search_batch([Query(np.array([1.0, 0.0]), 10)], ())
    assert sorted(hit.id for hit in hits) == [0, 1, 2, 3, 4, 5, 20, 40, 60]


def test_second_writer_raises_busy_error(store, tmp_path):
    with (
        store.lock_for_writing(),
        pytest.raises(BusyError, match="Another process is writing"),
        EmbeddedStore(tmp_path).lock_for_writing(),
    ):
        pass


def test_idle_writer_releases_lock_to_reader_process(store):
    store.upsert(PHOTOS_COLLECTION, [create_point(7)])
    assert int(run_script(store, "print(store.count(PHOTOS_COLLECTION))")) == 5
    store.upsert(PHOTOS_COLLECTION, [create_point(8)])
    assert store.count(PHOTOS_COLLECTION) == 6


def test_upsert_persists_if_writer_is_killed_with_open_shard(store):
    script = UPSERT_SCRIPT + "os.kill(os.getpid(), signal.SIGKILL)"
    run_script(store, script, expected_status=-signal.SIGKILL)
    assert_script_point_exists(store)


@pytest.mark.parametrize(
    ("cause", "expected_type"),
    [
        ("Failed to open mmap payload storage: Cannot allocate memory (os error 12)", MemoryError),
        ("Too many open files (os error 24)", StoreError),
    ],
)
def test_exhausted_resource_is_not_reported_as_corruption(store, monkeypatch, cause, expected_type):
    monkeypatch.setattr(shards, "EdgeShard", Mock(**{"load.side_effect": Exception(cause)}))
    with pytest.raises(expected_type) as error:
        store.count(PHOTOS_COLLECTION)
    assert error.type is expected_type
