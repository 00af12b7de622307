"""Matching titles as people write them, "The Matrix", to a catalogue's "Matrix, The (1999)"."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from starcast.data.features import YEAR_IN_TITLE

_ARTICLES = "the|an|a|les|le|la|l'|el|los|las|il|der|die|das|un|une|una"
_TRAILING = re.compile(rf"^(.*?), ({_ARTICLES})(?=$|:| \()")
_LEADING = re.compile(rf"^({_ARTICLES})(?: |(?<='))")
_BRACKETS = re.compile(r" \((?:a\.k\.a\.? )?([^()]*)\)")


def _spellings(title: str) -> tuple[str, str]:
    """Lower-case letters and digits without accents: with the article, and without."""
    text = " ".join(title.split()).casefold().replace("\u2019", "'").replace("&", "and")
    text = _TRAILING.sub(r"\2 \1", text)
    whole, bare = (
        re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", form))
        for form in (text, _LEADING.sub("", text))
    )
    return whole, bare


class Titles:
    """An index of titles, and of the other names that they give in brackets."""

    def __init__(
        self, titles: Sequence[str], years: Sequence[int | None], counts: Sequence[int]
    ) -> None:
        self.years, self.counts = years, counts
        self.index: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for row, title in enumerate(titles):
            title = YEAR_IN_TITLE.sub("", title)
            names = {title: 0, _BRACKETS.sub("", title): 0}
            for name, alias in (dict.fromkeys(_BRACKETS.findall(title), 1) | names).items():
                whole, bare = _spellings(name)
                if bare:
                    self.index[bare].append((row, "" if alias else whole))

    def match(self, title: str, year: int | None = None) -> list[int]:
        """The rows that fit best: none, one, or several if the title is ambiguous.

        Sites differ on a film's year, so one year either way is accepted if no exact one is.
        """
        if stated := YEAR_IN_TITLE.findall(title):
            year, title = year or int(stated[-1]), YEAR_IN_TITLE.sub("", title)
        whole, bare = _spellings(title)
        faults: dict[tuple[int, bool], set[int]] = defaultdict(set)
        for row, spelling in self.index.get(bare, []):
            own = self.years[row]
            gap = 0 if year is None else 1 if own is None else abs(own - year)
            if gap <= 1:
                faults[gap, spelling != whole].add(row)
        rows = self._by_ratings(faults[min(faults)]) if faults else []
        # Catalogues list some films twice. The entry with more ratings stands for both.
        years = {self.years[row] for row in rows}
        return rows[:1] if len(years) == 1 and None not in years else rows

    def fits(self, title: str, row: int) -> bool:
        """Whether this is one of the row's names, whatever the year."""
        bare = _spellings(_BRACKETS.sub("", YEAR_IN_TITLE.sub("", title)))[1]
        return any(own == row for own, _ in self.index.get(bare, []))

    def resembling(self, title: str) -> list[int]:
        """Rows to suggest for a title that has no match."""
        bare = _spellings(YEAR_IN_TITLE.sub("", title))[1]
        keys = [bare] if bare in self.index else [key for key in self.index if bare and bare in key]
        keys = keys or get_close_matches(bare, self.index, cutoff=0.75)
        return self._by_ratings({row for key in keys for row, _ in self.index[key]})

    def _by_ratings(self, rows: set[int]) -> list[int]:
        return sorted(rows, key=lambda row: (-self.counts[row], row))
