"""Local search for SAT as an environment: of a random unsatisfied clause, choose the variable to flip."""

import gymnasium
import numpy as np
from formulas import WIDTH, planted, read

FEATURES = ("breaks", "breaks_nothing", "makes", "recency")


class Flips(gymnasium.Env):
    """Each flip costs 1. An episode ends with a solution, or after `max_flips`."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (WIDTH, len(FEATURES)), np.float32)
    action_space = gymnasium.spaces.Discrete(WIDTH)

    def __init__(self, max_flips=200):
        self.max_flips = max_flips

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # The core tries an environment out before training, with no task.
        self.formula = read(options["task"]) if options else planted(self.np_random)
        signs = self.np_random.choice([-1, 1], self.formula.variables).tolist()
        true = {sign * variable for variable, sign in enumerate(signs, 1)}
        self.support = [len(true.intersection(clause)) for clause in self.formula.clauses]
        self.unsatisfied = [number for number, count in enumerate(self.support) if not count]
        self.flips, self.flipped_at = 0, {}
        return self._offer()

    def step(self, action):
        cost = float(bool(self.unsatisfied))  # the first assignment may be a solution already
        if cost:
            self._make_true(self.offered[action])
        observation, info = self._offer()
        solved = not self.unsatisfied
        return observation, -cost, solved, self.flips >= self.max_flips, {**info, "solved": solved}

    def _make_true(self, literal):
        self.flipped_at[abs(literal)] = self.flips
        self.flips += 1
        for number in self.formula.occurrences[literal]:
            self.support[number] += 1
            if self.support[number] == 1:
                self.unsatisfied.remove(number)
        for number in self.formula.occurrences[-literal]:
            self.support[number] -= 1
            if not self.support[number]:
                self.unsatisfied.append(number)

    def _offer(self):
        number = self.unsatisfied[int(self.np_random.random() * len(self.unsatisfied))] if self.unsatisfied else 0
        self.offered = self.formula.clauses[number]
        observation = np.zeros(self.observation_space.shape, np.float32)
        observation[: len(self.offered)] = [self._features(literal) for literal in self.offered]
        return observation, {"action_mask": np.arange(WIDTH) < len(self.offered)}

    def _features(self, literal):
        """Clauses that a flip would break, whether there are none, clauses that it would mend, 1 / its age."""
        breaks = [self.support[number] for number in self.formula.occurrences[-literal]].count(1)
        makes = [self.support[number] for number in self.formula.occurrences[literal]].count(0)
        return breaks, not breaks, makes, 1 / (self.flips - self.flipped_at.get(abs(literal), -np.inf))
