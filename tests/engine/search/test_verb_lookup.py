import pytest

import topcap
from topcap_engine.models.verb_table import Action, VerbEntry, predict_verbs
from topcap_engine.store.embedded import EmbeddedStore


def test_lookup_ignores_order_plurals_and_synonyms(coco_index):
    entry = topcap.verbs("person", "horse", index=coco_index)
    assert entry.actions[0].verb == "ride"
    assert topcap.verbs("Ponies", "women", index=coco_index) == entry


def test_unknown_object_error_suggests_similar_names(coco_index):
    with pytest.raises(
        topcap.InvalidArgumentError, match=r"'hrose'\. The nearest that it knows: horse"
    ):
        topcap.verbs("person", "hrose", index=coco_index)


def test_neighbor_verbs_outweigh_the_table_which_breaks_ties():
    entry = VerbEntry(("dog",), (Action("sit", 0.5), Action("run", 0.2)), 9, "dog sitting")
    assert predict_verbs(entry) == ("sit", "run")
    assert predict_verbs(entry, [["swim"], ["jump", "run"]], [0.6, 0.4]) == ("swim", "run")


def test_gist_runs_no_search(coco_index, data, monkeypatch):
    with topcap.Captioner(coco_index) as captioner:
        skier = data / "full-size" / "000000000785.jpg"
        assert {"ski", "ride", "stand"} & set(captioner.caption(skier).verbs)
        for method in ("search_batch", "search_scores_batch"):
            monkeypatch.delattr(EmbeddedStore, method)
        gist = captioner.gist(skier)
    assert gist.text.startswith("person ")
    assert gist.text.endswith(" skis")


def test_extra_captions_change_the_table_and_persist_through_a_refit(sample_dataset, tmp_path):
    index, extra = tmp_path / "index", tmp_path / "extra.txt"
    extra.write_text("A cat is juggling a cup\n" * 30)
    topcap.build_index(sample_dataset, index, encoder="mobilenet")
    assert topcap.verbs("cat", "cup", index=index).actions[0].verb != "juggle"
    assert topcap.build_index(sample_dataset, index, extra_captions=extra).refitted
    assert not topcap.build_index(sample_dataset, index, extra_captions=extra).refitted
    topcap.build_index(sample_dataset, index, refit=True)
    assert topcap.verbs("cat", "cup", index=index).gist == "cat juggling cup"
