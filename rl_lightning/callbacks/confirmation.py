"""Whether a policy's mean return reaches a goal, judged on episodes that nothing was chosen by.

The test is a bet (Waudby-Smith and Ramdas 2024, "Estimating means of bounded random variables by
betting"). Each episode multiplies a stake of 1 by `1 + bet * (its return - goal)`. For a policy
below the goal that game is unfavourable, so the chance of ever reaching `1 / alpha` is at most
`alpha`, however long one plays and whatever the shape of the returns. A t-test would be fooled by
a policy that fails rarely and badly.
"""

import math
from collections.abc import Callable

import numpy as np

ALPHA = 0.05
MOST_ROUNDS = 30
BETS = 0.7 ** np.arange(12)  # as shares of the largest that is allowed


class Game:
    """One attempt of one policy. `first_round` only sets the bet and says if it is worth playing.

    Args:
        worst: The lowest return that the run has seen.
        attempt: Counts from 1. The chances of all attempts to be wrong add up to `ALPHA`.
    """

    def __init__(self, first_round: np.ndarray, goal: float, worst: float, attempt: int) -> None:
        self.goal = goal - 1e-9 * abs(goal) - 1e-100  # to equal it is to reach it
        self.worst, self.round = worst, len(first_round)
        self.gains = first_round - self.goal
        self.to_win = math.log(attempt * (attempt + 1) / ALPHA)
        self._plan()

    @property
    def is_won(self) -> bool:
        return self.to_win <= 0

    def add(self, returns: np.ndarray) -> None:
        self.to_win -= float(_growth(self.bet, returns - self.goal).sum())
        self.gains = np.concatenate([self.gains, returns - self.goal])
        self._plan()

    def _plan(self) -> None:
        """Set the next bet, and how many more `rounds` to play with it: 0 if the game is over."""
        self.rounds, margin = 0, self.gains.mean()
        if self.is_won or not margin > 0:
            return
        # The bet must survive the worst episode there could be, which no sample shows. So it
        # allows for one that undoes a whole round's gains, or three if the run has seen as bad.
        loss = np.clip(self.goal - self.worst, self.round * margin, 3 * self.round * margin)
        bets = BETS / max(loss, -self.gains.min())
        growth = _growth(bets[:, None], self.gains).mean(1)
        self.bet, played = bets[growth.argmax()], len(self.gains) // self.round
        if self.to_win <= growth.max() * self.round * (MOST_ROUNDS - played):
            self.rounds = min(math.ceil(self.to_win / growth.max() / self.round), 4 * played)


def _growth(bet: np.ndarray, gains: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):  # all may be lost
        return np.log1p(np.maximum(bet * gains, -1))


def confirm(
    play: Callable[[int, np.ndarray], np.ndarray],
    members: np.ndarray,
    goal: float,
    episodes: int,
    worst: float,
    attempts: list[int],
) -> np.ndarray:
    """Which of `members`, a mask, are shown to reach `goal`. It counts their `attempts`.

    `play(n, mask)` gives those members' returns `[S, n]` from starts that were never used before.
    """
    first, everyone = play(episodes, members), np.arange(len(members))
    games = {i: Game(first[i], goal, worst, attempts[i] + 1) for i in np.flatnonzero(members)}
    for i, game in games.items():
        attempts[i] += int(game.rounds > 0)
    while playing := [i for i, game in games.items() if game.rounds]:
        returns = play(episodes * max(games[i].rounds for i in playing), np.isin(everyone, playing))
        for i in playing:
            games[i].add(returns[i])
    return np.isin(everyone, [i for i, game in games.items() if game.is_won])
