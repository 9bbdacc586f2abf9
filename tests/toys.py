"""Tiny streams for testing the stages apart from any algorithm."""

import attrs

import streamopt as so


@attrs.frozen(kw_only=True)
class Counter(so.Snapshot):
    schedulable = ("temperature",)

    temperature: float = 1.0
    used: tuple = ()


def scripted(values, maximize=False):
    """A stream that meets `values` in turn, then repeats the last."""

    def step(s):
        now = s.iteration + 1
        value = values[min(now, len(values) - 1)]
        s = attrs.evolve(s, iteration=now, evaluations=s.evaluations + 3)
        s = attrs.evolve(s, used=(*s.used[-4:], s.temperature))
        if value > s.best_value if maximize else value < s.best_value:
            return attrs.evolve(s, best=now, best_value=value, best_iteration=now)
        return s

    return so.Stream(step, Counter(best=0, best_value=values[0], run=so.Run(maximize=maximize)))


def iterations(snapshots):
    return [snapshot.iteration for snapshot in snapshots]


def as_space(given):
    return so.Problem(None, given).space
