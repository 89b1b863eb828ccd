"""Counts with their nouns, for messages."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return "1 photo" or "2 photos". `plural` defaults to `singular` with a final "s"."""
    return f"{count} {singular if count == 1 else plural or f'{singular}s'}"
