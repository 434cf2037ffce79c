"""The evaluated figure by which policies and runs are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from zoo_core.api import Episode

_TAGS = {"eval/return": "return", "eval/length": "length", "eval/rating": "rating"}


@dataclass(frozen=True)
class Objective:
    figure: str = "return"
    """`return`, `length` or `info/KEY`; in self-play `rating`; or with no environment `held_out/KEY`."""
    sign: int = 1
    """-1 for a cost. Times this, higher is better."""

    @classmethod
    def parse(cls, text: str | None) -> "Objective":
        """Also takes a tag as `metrics.jsonl` has it."""
        direction, _, figure = (text := (text or "return").strip()).partition(":")
        if direction.lower() not in ("min", "max"):
            direction, figure = "max", text
        figure = _TAGS.get(figure := figure.strip(), figure)
        group, _, key = figure.partition("/")
        if group in ("info", "eval_info") and key:
            figure = f"info/{key}"
        elif group in ("held_out", "eval_held_out") and key:
            figure = f"held_out/{key}"
        elif figure not in _TAGS.values():
            example = "is_success" if key or not figure else figure
            raise ValueError(
                f"evaluations measure return, length, self-play's rating and keys of `info`, as in info/{example}"
            )
        return cls(figure, -1 if direction.lower() == "min" else 1)

    def __str__(self) -> str:
        return self.figure if self.sign > 0 else f"min:{self.figure}"

    @property
    def info_key(self) -> str | None:
        return self.figure.removeprefix("info/") if self.figure.startswith("info/") else None

    @property
    def is_held_out(self) -> bool:
        """Whether it is a metric that an offline trainer reports."""
        return self.figure.startswith("held_out/")

    @property
    def tag(self) -> str:
        return f"eval_{self.figure}" if "/" in self.figure else f"eval/{self.figure}"

    def mean(self, episodes: Sequence[Episode]) -> float | None:
        """None if an episode lacks the figure, since a mean over the others would flatter a rate of success."""
        if self.figure == "rating":  # which comes from games against earlier policies
            return None
        if key := self.info_key:
            values = [episode.info.get(key, math.nan) for episode in episodes]
        else:
            values = [episode.score if self.figure == "return" else episode.length for episode in episodes]
        return fmean(values) if values and all(map(math.isfinite, values)) else None

    def reaches(self, value: float | None, mark: float | None) -> bool:
        """Whether `value` is at least as good as `mark`."""
        return value is not None and (mark is None or self.sign * value >= self.sign * mark)
