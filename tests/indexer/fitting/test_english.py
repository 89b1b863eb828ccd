from textblob.en import lexicon

from topcap_indexer.fitting.english import get_pos_tag


def test_pos_tags_match_textblob():
    assert len(lexicon) > 50_000
    assert {word: get_pos_tag(word) for word in lexicon} == dict(lexicon.items())
