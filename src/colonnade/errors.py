"""The errors that more than one part of Colonnade raises."""

from collections.abc import Iterable


class ColonnadeError(Exception):
    """The base of every error that Colonnade raises, except pydantic's for a bad record."""


class UsageError(ColonnadeError, ValueError):
    """An argument, a declaration or a setting cannot be used as given."""


class DataError(ColonnadeError):
    """The data was read and failed a check. The command line exits 1 for these, and 2 for the rest."""


class PersistenceError(ColonnadeError):
    """A database, save file or model file could not be read or written."""


class SourceError(ColonnadeError):
    """A database, an object store or a topic could not be reached, or refused what was asked of it."""


class MissingExtraError(ColonnadeError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def needed_for(cls, feature: str, *, extra: str) -> "MissingExtraError":
        return cls(
            f'{feature} needs the "{extra}" extra; in a clone of Colonnade, run: pip install ".[{extra}]"'
        )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` most looks like a misspelling of, if any."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75)
    return by_folded[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else the choices."""
    choices = list(known)
    if match := nearest(name, choices):
        return f'; did you mean "{match}"?'
    if not choices:
        return "; there are none"
    choices.sort(key=lambda choice: name.casefold() not in choice.casefold())
    return f"; choose from {', '.join(choices[:12])}{', ...' if len(choices) > 12 else ''}"
