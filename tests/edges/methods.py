"""Plain optimisers, as users write them. Each is sound unless it is given the name of a bug."""

import itertools

import attrs
import numpy as np

import streamopt as so


@attrs.frozen(kw_only=True)
class Swarm(so.PopulationSnapshot):
    x: np.ndarray = None
    v: np.ndarray = None
    trail: tuple = ()


@attrs.frozen(kw_only=True)
class ParticleSwarm(so.PopulationMethod):
    name = "swarm"

    bug: str = ""
    calls: object = attrs.field(factory=itertools.count)

    def initial(self, run):
        return Swarm(iteration=-1, run=run)

    def ranked(self, values, violations):
        bug, maximize = self.bug, self.problem.maximize
        maximize = (maximize and bug != "ignores maximize") != (bug == "climbs the wrong way")
        violations = violations * (bug != "ignores constraints")
        return so.Population(values, values, violations, maximize).order()

    def propose(self, s):
        bug, space = self.bug, self.problem.space
        seed = 0 if bug == "ignores its seed" else s.run.seed
        with so.drawing(seed, 0 if bug == "reuses its draws" else s.iteration) as rng:
            if s.x is None or bug == "samples blindly":
                x = space.sample(rng, 16)
                return x, 0.1 * x * (bug == "favours the origin")
            own, social = 1.5 * rng.random((2, *s.x.shape))
        leader = s.population[self.ranked(s.values, s.violations)[0]]
        inertia = 0.4 + 0.5 * 0.99**s.iteration
        if bug == "impure late" and s.iteration > 120:
            inertia += 1e-3 * next(self.calls)
        pull = own * (s.population - s.x) + social * (leader - s.x)
        v = inertia * s.v + (-pull if bug == "flees its leader" else pull)
        limit = 1.0 if bug == "absolute speed limit" else (space.high - space.low) / 2
        v = np.clip(v, -limit, limit) * (bug != "never moves")
        if bug == "skips the last coordinate":
            v[:, -1] = 0
        return np.clip(s.x + v, space.low, space.high), v

    def select(self, s, x, v, values, violations):
        bug, kept = self.bug, {"population": x, "values": values, "violations": violations}
        if s.x is not None:
            margin = self.problem.sign * 1e-9 * (bug == "absolute gain")
            order = self.ranked(np.r_[s.values, values + margin], np.r_[s.violations, violations])
            old, new = np.argsort(order).reshape(2, -1)
            won = (new < old) & (bug != "never learns")
            kept = {name: np.where(won, a.T, getattr(s, name).T).T for name, a in kept.items()}
            if bug == "values out of step":
                kept["population"] = x
        trail = (*s.trail, float(values[0]))[0 if bug == "keeps a history" else -200 :]
        return {"x": x, "v": v, "trail": trail, **kept}


particle_swarm = so.optimiser(ParticleSwarm)


@attrs.frozen(kw_only=True)
class Point(so.Snapshot):
    mean: np.ndarray = None
    spread: np.ndarray = None


def local_search(objective, space, seed=None, maximize=False, *, stride=0.1, bug=""):
    """Random local search, written with no help from the library."""
    (low, high), sign = np.array(space, float).T, -1 if maximize else 1

    def start(seed):
        x = np.random.default_rng(seed).uniform(low, high)
        run = so.Run("local search", seed, maximize)
        return so.Snapshot(best=x, best_value=objective(x.copy()), evaluations=1, run=run)

    def step(s):
        key = [s.run.seed * (bug != "seeds only its start"), s.iteration + 1]
        if bug == "reseeds at each step":
            rng = np.random.Generator(np.random.PCG64(s.run.seed))
        else:
            rng = np.random.default_rng(key)
        scale = 0.3 if bug == "absolute step" else stride * (high - low)
        x = np.clip(s.best + scale * rng.normal(size=len(low)), low, high)
        value = objective(x if bug == "lends its array" else x.copy())
        spent = -7 if bug == "negative count" else s.evaluations + 1
        s = s.changed(iteration=s.iteration + 1, evaluations=spent)
        if bug == "gives up early" and s.iteration == 12:
            s = s.changed(status=so.Status.CONVERGED)
        if sign * value < sign * s.best_value or (bug == "takes NaN" and np.isnan(value)):
            since = 0 if bug == "undated best" else s.iteration
            return s.changed(best=x, best_value=value, best_iteration=since)
        return s

    return so.Stream(step, start, seed=seed)


def cross_entropy(
    objective, space, seed=None, maximize=False, constraints=None, *, size=40, bug=""
):
    problem = so.Problem(objective, space, maximize=maximize, constraints=constraints)
    box = problem.space

    def step(s):
        with so.drawing(s.run.seed, s.iteration) as rng:
            x = np.clip(rng.normal(s.mean, s.spread, (size, box.size)), box.low, box.high)
        tried = so.Population(x, problem.values(x), problem.violations(x), maximize)
        elite = tried.best(size // 4)
        top = elite[1:] if bug == "misses its best" else elite
        spread = elite.genes.std(axis=0) + 1e-12 * (bug == "absolute floor")
        best = top.genes[0], top.values[0], top.violations[0] * (bug != "hides its violation")
        return so.record_best(s, *best, evaluations=size, mean=elite.genes.mean(0), spread=spread)

    def start(seed):
        run, width = so.Run("cross entropy", seed, maximize), box.high - box.low
        return step(Point(iteration=-1, run=run, mean=box.low + width / 2, spread=width / 3))

    return so.Stream(step, start, seed=seed, problem=problem)


def compass_search(objective, space, seed=None, maximize=False, constraints=None):
    """A method that draws nothing, and that ends."""
    problem = so.Problem(objective, space, maximize=maximize, constraints=constraints)
    box = problem.space

    def visited(s, x):
        top = so.Population(x, problem.values(x), problem.violations(x), maximize).best(1)
        return so.record_best(s, top.genes[0], *top.values, *top.violations, evaluations=len(x))

    def step(s):
        strides = np.r_[np.diag(s.spread), -np.diag(s.spread)]
        s = visited(s, np.clip(s.best + strides, box.low, box.high))
        if s.best_iteration == s.iteration:
            return s
        is_fine = np.all(s.spread < 1e-9 * (box.high - box.low))
        return s.changed(spread=s.spread / 2, status=so.Status.CONVERGED if is_fine else s.status)

    blank = Point(iteration=-1, run=so.Run(maximize=maximize), spread=(box.high - box.low) / 4)
    return so.Stream(step, lambda: visited(blank, (box.low + box.high)[None] / 2))
