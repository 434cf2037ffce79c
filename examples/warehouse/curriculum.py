"""Moves the station further away whenever the robot has mastered its present distance."""

from warehouse import LEVELS

from zoo_core.api import Callback


class Curriculum(Callback):
    saved = ("level", "successes")

    def __init__(self, rate=0.7, window=50):
        self.rate, self.window = rate, window
        self.level, self.successes = 1, []

    def on_step(self, run):
        # An episode that began before the last promotion says nothing about this level.
        self.successes += [each.info["is_success"] for each in run.episodes if each.info["level"] == self.level]
        del self.successes[: -self.window]
        if self.level < LEVELS and sum(self.successes) >= self.rate * self.window:
            self.level, self.successes = self.level + 1, []
            run.envs.set_attr("level", self.level)
        run.log("level", self.level)
