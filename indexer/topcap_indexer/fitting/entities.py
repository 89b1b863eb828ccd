"""Find the entities in captions: names, dates and numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from topcap_engine.models.index_models import Casing
from topcap_engine.text.entities import WORD_PATTERN
from topcap_indexer.fitting.english import is_dictionary_word

MIN_ENGLISH_RATIO = 0.55  # of the words, that English captions have in the dictionary
# Of the words inside a sentence. Above it, a language capitalizes more than names, as German does.
MAX_CAPITALIZED_RATIO = 0.15
MIN_HEAD_COUNT = 3  # of the titles that an unknown word must end to be a kind of thing: "Tshirt"

_SENTENCE_MARKS = frozenset(".!?:")
_COUNT_TAG = re.compile(r"\d(?!th\b|st\b|nd\b|rd\b)([a-z]{3,})")  # "1girl", "2boys"


def learn_casing(captions: Sequence[str]) -> Casing:
    """Detect whether the captions are English, and which words their authors write as names."""
    lowercase_counts: Counter[str] = Counter()
    capitalized_counts: Counter[str] = Counter()
    word_counts: Counter[str] = Counter()
    head_counts: Counter[str] = Counter()
    for caption in captions:
        words = [(word, flag) for word, flag in _iter_words(caption) if word.isalpha()]
        word_counts.update(word.lower() for word, _ in words)
        # Unlike islower(), the comparison is true in a script without case.
        lowercase_counts.update(word for word, _ in words if word == word.lower())
        capitalized_counts.update(w.lower() for w, flag in words if flag and w[0].isupper())
        if not any(is_case_significant for _, is_case_significant in words):
            head_counts.update(word.lower() for word, _ in words[-1:])

    english_count = sum(count for word, count in word_counts.items() if is_dictionary_word(word))
    is_english = english_count >= MIN_ENGLISH_RATIO * word_counts.total()
    if not is_english and _capitalizes_nouns(captions):
        return Casing(is_english=False, lowercase_words=frozenset(), names=frozenset())
    names = {word for word, count in capitalized_counts.items() if count > lowercase_counts[word]}
    heads = {word for word, count in head_counts.items() if count >= MIN_HEAD_COUNT}
    common_words = (heads | lowercase_counts.keys()) - names if is_english else ()
    return Casing(is_english, lowercase_words=frozenset(common_words), names=frozenset(names))


def find_entities(captions: Iterable[str], casing: Casing) -> list[str]:
    """Return the numbers, dates and names in `captions`, lowercased and sorted."""
    entities = {
        word.lower()
        for caption in captions
        for word, is_case_significant in _iter_words(caption)
        if is_number(word) or _is_name(word, is_case_significant, casing)
    }
    return sorted(entities)


def is_number(word: str) -> bool:
    """Return whether `word` has a digit, other than as the count of a thing, as in "2boys"."""
    if word.isalpha():  # the common case, tested first for speed
        return False
    count_tag = _COUNT_TAG.fullmatch(word)
    return any(map(str.isdigit, word)) and not (count_tag and is_dictionary_word(count_tag[1]))


def find_capitalized_nouns(captions: Sequence[str]) -> set[str]:
    """Return the lowercased nouns of a language that capitalizes them, or else nothing."""
    if not _capitalizes_nouns(captions):
        return set()
    words = (word for caption in captions for word in WORD_PATTERN.findall(caption)[1:])
    counts = Counter(words)
    return {w.lower() for w in counts if w[0].isupper() and counts[w] > counts[w.lower()]}


def _capitalizes_nouns(captions: Sequence[str]) -> bool:
    words = [word for caption in captions for word in WORD_PATTERN.findall(caption)[1:]]
    return sum(word[0].isupper() for word in words) > MAX_CAPITALIZED_RATIO * len(words)


def _is_name(word: str, is_case_significant: bool, casing: Casing) -> bool:
    lowercase = word.lower()
    if not word[0].isupper() or lowercase in casing.lowercase_words or len(word) == 1:
        return False
    if lowercase in casing.names:
        return True
    return casing.is_english and (is_case_significant or not is_dictionary_word(lowercase))


def _iter_words(caption: str) -> Iterator[tuple[str, bool]]:
    """Yield each word, and whether a capital letter at its position would indicate a name.

    It would not at the start of a sentence, or in a caption in title case or uppercase.
    """
    matches = list(WORD_PATTERN.finditer(caption))
    initials = [word[0] for word in caption.split()[1:]]
    is_sentence_case = sum(map(str.islower, initials)) > sum(map(str.isupper, initials))
    previous_end = 0
    for match in matches:
        separator = caption[previous_end : match.start()]
        starts_sentence = not previous_end or not _SENTENCE_MARKS.isdisjoint(separator)
        yield match[0], is_sentence_case and not starts_sentence
        previous_end = match.end()
