"""The stamps of a feed's readings, and the steps between them."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from pymc_nshmm.posterior.new_steps import read_stamps
from pymc_nshmm.spec.spacing import JITTER, stamps_after
from pymc_nshmm.spec.timeline import Timeline

# A gap is filtered step by step, so one this long is more likely a wrong stamp.
LONGEST_GAP = 100_000
# With `freq`, a unit's first stamp joins the data's grid if it is within this share of a step.
NEAR_THE_GRID = 0.4


class Clock:
    """Reads stamps like those of a model's data.

    Attributes
    ----------
    timeline : Timeline
    step : object
        What one step adds to a stamp; None if the data do not show it.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline.with_step() or timeline
        self.step, self._example = self.timeline.step, timeline.index[0]
        self._kind = Real if timeline.index.dtype.kind in "iuf" else type(self._example)
        self._zone = getattr(self._example, "tz", None)
        self._is_calendar = isinstance(self.step, offsets.BaseOffset) or self._kind is pd.Period

    def is_date(self, label: Any) -> bool:
        """Whether a row's label is a stamp, and cannot be just its number."""
        return self.step is not None and self._kind is not Real and isinstance(label, self._kind)

    def read(self, given: Any) -> list[Any]:
        """A column of stamps as scalars of the data's type."""
        if self.step is None:
            raise ValueError(
                "The model's data do not show how long a step is, so a feed cannot count steps "
                "from stamps. Pass freq= to build_model, or leave `time` out."
            )
        if not (isinstance(given, list) and all(isinstance(x, self._kind) for x in given)):
            given = read_stamps(pd.Index(given), self.timeline.index).tolist()
        if any(stamp != stamp for stamp in given):
            name = self.timeline.index.name or "time"
            raise ValueError(f"The reading's {name!r} is missing. Give it, or leave it out.")
        zone = getattr(given[0], "tz", None)
        if not isinstance(given[0], self._kind) or (zone is None) != (self._zone is None):
            raise ValueError(
                f"The reading has the stamp {given[0]!r}, unlike the data's {self._example!r}. "
                "Give it the same type, and a time zone only if they have one."
            )
        if self._is_calendar and str(zone) == "UTC":  # days follow the local clock
            return [stamp.tz_convert(self._zone) for stamp in given]
        return given

    def first(self, stamp: Any) -> Any:
        """Where a unit's first stamp lies."""
        if not self.timeline.snaps or self._is_calendar:
            return stamp
        nearest = self._example + round((stamp - self._example) / self.step) * self.step
        return nearest if abs(stamp - nearest) < NEAR_THE_GRID * self.step else stamp

    def after(self, stamp: Any, steps: int) -> Any:
        """The stamp that lies so many steps later."""
        if steps and isinstance(self.step, offsets.BaseOffset):
            return stamps_after(pd.Index([stamp]), self.step, np.array([steps]))[0]
        return stamp + steps * self.step if steps else stamp

    def coming(self, stamp: Any, steps: np.ndarray) -> Any:
        """The stamps that lie each of these numbers of steps later; with no stamp, [None]."""
        if stamp is None:
            return [None]
        return stamps_after(pd.Index([stamp]).repeat(len(steps)), self.step, steps)

    def count(self, earlier: Any, later: Any) -> tuple[int, Any]:
        """The steps between two stamps, and where the later lies once it is on the grid."""
        daily = self.timeline.snaps and isinstance(self.step, offsets.Day)
        if self._is_calendar and not daily:
            is_next = earlier + self.step == later
            return 1 if is_next else self.timeline.steps_between(earlier, later), later
        ratio = (later - earlier) / (pd.Timedelta(days=self.step.n) if daily else self.step)
        steps = round(ratio)
        if self.timeline.snaps:
            return steps, self.after(earlier, steps)
        if steps < 1 or abs(ratio - steps) > JITTER:
            steps = self.timeline.steps_between(earlier, later)  # raises, and says why
        return steps, later

    def gap(self, latest: Any, since: int, stamp: Any) -> tuple[int, Any]:
        """The steps that a reading skips, `since` steps after the `latest` stamp; and its place."""
        if latest is None:
            return 0, self.first(stamp)
        steps, placed = self.count(latest, stamp)
        if steps <= since:
            raise ValueError(
                f"The stamp {stamp} is not after {self.after(latest, since)}, the step that the "
                "feed has reached. Pass readings in order, and each step once."
            )
        if steps - since > LONGEST_GAP:
            raise ValueError(
                f"The stamp {stamp} is {steps:,} steps after {latest}, and a feed bridges at most "
                f"{LONGEST_GAP:,}. Correct it, or drop the unit so that it begins afresh."
            )
        return steps - since - 1, placed
