from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import topcap
from tests.support.library import build_library, get_numbers
from topcap_engine.index.manifest import Manifest
from topcap_engine.index.words import MACHINE_SUFFIX, split_words, stem_word
from topcap_engine.index.writer import open_writer
from topcap_engine.search import ordering
from topcap_engine.search.verb_lookup import UnknownObjectError
from topcap_engine.store.points import NO_FILTER

ROOT = Path("/library").absolute()
BY_PATH = [*range(1, 31, 3), *range(3, 31, 3), *range(2, 31, 3)]  # Winter, Été, 2021


@pytest.fixture(scope="module", params=["embedded", "server"])
def searcher(request, tmp_path_factory):
    from qdrant_client import QdrantClient

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "ID_BATCH_SIZE", 4)
        location = tmp_path_factory.mktemp("library") / "index"
        if request.param == "server":
            client, location = QdrantClient(":memory:"), "http://127.0.0.1:6333/library"
            patch.setattr("topcap_engine.store.connection.create_client", lambda *_: client)
        with topcap.Searcher(build_library(location, ROOT)) as searcher:
            yield searcher


@pytest.mark.parametrize(
    ("filters", "is_expected"),
    [
        ({}, lambda n: True),
        ({"under": None, "objects": (), "text": " ", "author": ""}, lambda n: True),
        ({"under": ROOT / "2020"}, lambda n: n % 3 != 2),
        ({"under": "2020/Été/"}, lambda n: n % 3 == 0),
        ({"under": ROOT.parent}, lambda n: True),
        ({"author": "person"}, lambda n: n <= 12),
        ({"author": "machine", "objects": "dogs"}, lambda n: n > 12 and n % 2 == 0),
        ({"text": "ETE cats"}, lambda n: n % 6 == 3),
        ({"text": "?"}, lambda n: False),
        ({"since": "2020-05-10", "until": date(2020, 5, 12)}, lambda n: 10 <= n <= 12),
        ({"since": "2020", "until": "2020-05"}, lambda n: True),
        ({"until": "2020-04"}, lambda n: False),
        ({"corrected": True}, lambda n: False),
    ],
)
def test_pages_list_the_filtered_photos_by_path(searcher, filters, is_expected):
    expected = list(filter(is_expected, BY_PATH))
    for offset in range(0, 35, 7):
        page = searcher.browse(limit=7, offset=offset, **filters)
        assert (page.total, get_numbers(page.photos)) == (len(expected), expected[offset:][:7])
    assert get_numbers(searcher.get_photos(searcher.list_photo_ids(**filters))) == expected
    assert get_numbers(searcher.search(limit=99, **filters)) == expected


def test_review_queue_lists_machine_captions_least_confident_first(searcher, monkeypatch):
    page = searcher.browse(order="review")
    confidences = [photo.confidence for photo in page.photos]
    assert (page.total, len(set(confidences))) == (18, 18)
    assert confidences == sorted(confidences)
    assert searcher.browse(order="review", offset=5, limit=4).photos == page.photos[5:9]
    monkeypatch.setattr(ordering, "MAX_SORTED_PHOTOS", 16)
    assert searcher.browse(order="review", offset=1, limit=3).photos == page.photos[1:4]


@pytest.mark.parametrize("offset", [16, 17, 18, 25])
def test_late_filtered_pages_are_selected_from_the_end(searcher, offset):
    expected = searcher.browse(since="2020-05-13").photos
    page = searcher.browse(since="2020-05-13", offset=offset, limit=2)
    assert len(expected) == 18
    assert page.photos == expected[offset : offset + 2]


@pytest.mark.parametrize("sample_size", [20, 30])
def test_late_review_pages_start_from_a_sampled_key(searcher, monkeypatch, sample_size):
    expected = searcher.browse(order="review").photos
    monkeypatch.setattr(ordering, "MAX_SKIPPED_PHOTOS", 0)
    monkeypatch.setattr(ordering, "KEY_SAMPLE_SIZE", sample_size)
    for offset in (1, 12, 15, 17, 18, 100):
        page = searcher.browse(order="review", offset=offset, limit=2)
        assert page.photos == expected[offset : offset + 2]


def test_late_review_page_of_an_empty_index_is_empty(tmp_path):
    with open_writer(tmp_path, create_manifest=lambda: Manifest("mobilenet", "default")) as writer:
        offset = ordering.MAX_SKIPPED_PHOTOS + 1
        assert (
            ordering.list_ordered_ids(writer.index, ordering.Order.REVIEW, NO_FILTER, offset) == []
        )


def test_directories_and_objects_have_counts(searcher):
    directories = {
        path.relative_to(ROOT).as_posix(): n for path, n in searcher.list_directories().items()
    }
    assert directories == {".": 30, "2020": 20, "2020/Winter": 10, "2020/Été": 10, "2021": 10}
    objects = searcher.list_objects()
    assert objects["dog"] == 15
    assert all(searcher.browse(objects=name).total == count for name, count in objects.items())


def test_replacement_is_literal(searcher):
    preview = searcher.preview_replacement("a DOG", r"\1 Rex", author="person")
    assert {change.after for change in preview} == {r"\1 Rex runs on the beach"}
    assert len(preview) == 6
    assert searcher.preview_replacement("a DOG", "Rex", match_case=True) == []
    assert searcher.preview_replacement(".", "!") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"under": "202"}, "`under` must be a directory"),
        ({"since": "12/05/2020"}, "`since` must be a date"),
        ({"until": "2020-02-30"}, "`until` must be a date"),
        ({"since": "2021", "until": "2020"}, "must not be after"),
        ({"author": "robot"}, "`author` must be one of"),
        ({"offset": -1}, "`offset` must be"),
        ({"similar_to": "9" * 19}, "No indexed photo"),
        ({"similar_to": "abc"}, "No indexed photo"),
    ],
)
def test_invalid_argument_raises(searcher, options, message):
    with pytest.raises(topcap.InvalidArgumentError, match=message):
        searcher.search(**options)


def test_unknown_object_has_suggestions(searcher):
    with pytest.raises(UnknownObjectError) as error:
        searcher.browse(objects="dgo")
    assert error.value.suggestions[0] == "dog"


def test_words_ignore_case_accents_and_plurals():
    words = split_words("Zoë/IMG_12.jpg STRASSE Straße beaches glass 猫と")
    assert " ".join(map(stem_word, words)) == "zoe img 12 jpg strasse beach glass 猫 と"


@given(st.text() | st.just(f"a{MACHINE_SUFFIX}"))
def test_word_is_one_token_without_the_machine_suffix(text):
    assert all(word.isalnum() and MACHINE_SUFFIX not in word for word in split_words(text))
