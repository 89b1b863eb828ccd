import mmap
import os
from unittest.mock import Mock

import pytest

from topcap_engine.store import checksums
from topcap_engine.store.disk import updates_mtime_on_mapped_write


@pytest.fixture
def shard(tmp_path):
    """A directory with two data files that are older than their checksums."""
    (tmp_path / "segments").mkdir()
    for name in ("changed", "unchanged"):
        (tmp_path / "segments" / name).write_bytes(b"data")
        os.utime(tmp_path / "segments" / name, (1000, 1000))
    checksums.write_checksums(tmp_path, {})
    return tmp_path


def write_through_mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] += 1
        mapping.flush()


def verify_every_file(shard):
    for path in (shard / "segments").iterdir():
        os.utime(path, (5, 5))
    return checksums.find_corrupted_file(shard)


def test_write_rereads_only_changed_files(shard, monkeypatch):
    if not updates_mtime_on_mapped_write(shard):
        pytest.skip("needs a file system on which a mapped write sets the modification time")
    previous = checksums.remove_checksums(shard)
    write_through_mapping(shard / "segments/changed")
    monkeypatch.setattr(checksums, "compute_crc32", spy := Mock(wraps=checksums.compute_crc32))
    checksums.write_checksums(shard, previous)
    spy.assert_called_once_with(shard / "segments/changed")
    assert verify_every_file(shard) is None


def test_write_rereads_every_file_if_mtime_is_unreliable(shard, monkeypatch):
    monkeypatch.setattr(checksums, "updates_mtime_on_mapped_write", lambda _: False)
    previous = checksums.remove_checksums(shard)
    write_through_mapping(shard / "segments/changed")
    os.utime(shard / "segments/changed", (1000, 1000))
    checksums.write_checksums(shard, previous)
    assert verify_every_file(shard) is None


def test_checksum_of_file_as_new_as_checksums_is_not_reused(shard):
    os.utime(shard / checksums.CHECKSUMS_FILENAME, (1000, 1000))
    assert checksums.remove_checksums(shard) == {}
