"""Finding any number of phrases in one pass over a text's words, by the method of Aho and Corasick."""

from collections import deque
from collections.abc import Iterable

Phrase = tuple[str, ...]


class Phrases:
    """Each state stands for a prefix of some phrase. State 0 is the empty prefix."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._next: list[dict[str, int]] = [{}]
        self._complete: dict[int, Phrase] = {}
        for phrase in phrases:
            state = 0
            for word in phrase:
                state = self._next[state].setdefault(word, len(self._next))
                if state == len(self._next):
                    self._next.append({})
            self._complete[state] = phrase
        self._shorter = [0] * len(self._next)  # the longest state that ends in the same words
        waiting = deque(self._next[0].values())
        while waiting:
            state = waiting.popleft()
            for word, following in self._next[state].items():
                self._shorter[following] = self.step(self._shorter[state], word)
                waiting.append(following)

    def step(self, state: int, word: str) -> int:
        while state and word not in self._next[state]:
            state = self._shorter[state]
        return self._next[state].get(word, 0)

    def ended_in(self, states: Iterable[int]) -> Iterable[Phrase]:
        """Yields the phrases that end in any of these states, each once."""
        seen = {0}
        for state in states:
            while state not in seen:
                seen.add(state)
                if state in self._complete:
                    yield self._complete[state]
                state = self._shorter[state]
