import pytest

from topcap_engine.common.plurals import format_count


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, "caption"), "0 captions"),
        ((1, "caption"), "1 caption"),
        ((1, "copy", "copies"), "1 copy"),
        ((2, "copy", "copies"), "2 copies"),
    ],
)
def test_noun_agrees_with_count(arguments, expected):
    assert format_count(*arguments) == expected
