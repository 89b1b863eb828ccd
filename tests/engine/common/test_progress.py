from types import SimpleNamespace

import pytest

from topcap_engine.common import progress


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level("INFO", "topcap")
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@pytest.mark.parametrize(
    ("loading_seconds", "first_messages"), [(20, []), (300, ["Captioning: 1 of 100"])]
)
def test_estimate_excludes_model_loading(clock, caplog, loading_seconds, first_messages):
    for step in progress.track_progress(range(40), 100, "Captioning"):
        clock.seconds += 1 if step else loading_seconds
    assert caplog.messages == [*first_messages, "Captioning: 32 of 100, 0:01:08 left"]


def test_estimate_excludes_whole_first_batch(clock, caplog):
    for batch in progress.track_batches(range(30), 10, "Indexing"):
        clock.seconds += 40 if batch[0] else 500
    assert caplog.messages == ["Indexing: 10 of 30", "Indexing: 20 of 30, 0:00:40 left"]
