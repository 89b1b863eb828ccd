"""Find the objects and verbs in a caption.

Each word gets its most frequent Penn Treebank tag from a lexicon, and rules on the adjacent words
correct it. Captions have simple enough syntax that no trained tagger is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from topcap_engine.text.object_phrases import ObjectPhraseMatcher
from topcap_engine.text.tokens import tokenize
from topcap_indexer.fitting.english import get_pos_tag, get_verb_lemma, singularize_noun

_OBJECT_TAG = "OBJECT"  # replaces the tag of a phrase that names an object
_NOUN_TAGS = frozenset({"NN", "NNS", _OBJECT_TAG})
_TAGS_BEFORE_NOUN = frozenset({"DT", "PRP$", "POS", "CD", "JJ"})
_AUXILIARY_VERBS = frozenset({"be", "have", "do"})
_WORDS_BEFORE_PARTICIPLE = frozenset({"is", "are", "while", "go", "goes"})


@dataclass(frozen=True, slots=True)
class Word:
    """A word of a caption, or a phrase that names an object.

    Attributes:
        text: Its lowercase text.
        object: The object that it names, or "".
        verb: Its base form if it is used as a verb, or "".
    """

    text: str
    object: str = ""
    verb: str = ""


type Sentence = Sequence[Word]


def parse_caption(caption: str, phrase_matcher: ObjectPhraseMatcher) -> list[Word]:
    """Annotate a caption's words. "Two men ride a pony" has person, ride and horse."""
    spans = list(phrase_matcher.iter_spans(tokenize(caption)))
    padded_texts = ["", *(text for text, _ in spans)]
    padded_tags = ["", *(_OBJECT_TAG if name else get_pos_tag(text) for text, name in spans), ""]
    words = []
    for position, (text, object_name) in enumerate(spans):
        lemma = "" if object_name else get_verb_lemma(text)
        is_main_verb = (
            lemma
            and lemma not in _AUXILIARY_VERBS
            and _is_used_as_verb(text, padded_texts[position], padded_tags[position : position + 3])
        )
        words.append(Word(text, object_name, lemma if is_main_verb else ""))
    return words


def list_objects(*sentences: Sentence) -> list[str]:
    """Return the distinct objects, in order of appearance."""
    return list(dict.fromkeys(word.object for words in sentences for word in words if word.object))


def list_verbs(*sentences: Sentence) -> list[str]:
    """Return the base forms of the distinct verbs, in order of appearance."""
    return list(dict.fromkeys(word.verb for words in sentences for word in words if word.verb))


def _is_used_as_verb(word: str, previous_word: str, tag_window: Sequence[str]) -> bool:
    """Return whether a word that can be a verb is one in this context."""
    previous_tag, tag, next_tag = tag_window
    if word.endswith("ing") and word != get_verb_lemma(word):
        if tag != "VBG":  # "a man skiing", but not "a brick building"
            return previous_tag == _OBJECT_TAG or previous_word in _WORDS_BEFORE_PARTICIPLE
        if previous_tag in ("JJ", "IN"):  # "in red walking", but not "a large living room"
            return next_tag not in _NOUN_TAGS
        return previous_tag not in _TAGS_BEFORE_NOUN
    if previous_tag in _TAGS_BEFORE_NOUN:
        return False
    if tag in ("VBD", "VBN"):  # "a plate topped with", but not "with sliced bananas"
        return next_tag not in _NOUN_TAGS and next_tag != "JJ"
    if tag in ("VB", "VBP", "VBZ"):
        return previous_tag not in ("IN", "") and (tag == "VBZ" or previous_tag != "NN")
    if tag not in ("NN", "NNS") or not next_tag:
        return False
    # A word tagged as a noun is a verb if it follows a subject and agrees with it: "a man rides".
    is_subject_plural = (
        previous_word in ("people", "they") or singularize_noun(previous_word) != previous_word
    )
    agrees_in_number = is_subject_plural != (tag == "NNS")
    follows_subject = previous_tag == _OBJECT_TAG or (
        previous_tag in _NOUN_TAGS and next_tag in ("DT", "PRP$")
    )
    return agrees_in_number and follows_subject
