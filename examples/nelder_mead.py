"""The simplex search of Nelder and Mead (1965): a step and a start, in a `so.Stream`."""

import streamopt as so


def nelder_mead(problem, x0=None, seed=None):
    space, n, maximize = problem.space, problem.space.size, problem.maximize

    def at(*points):
        genes = space.snapped(points)
        found = problem.evaluate(genes)
        return so.Population(genes, found.values, found.violations, maximize)

    def moved(s, simplex, evaluations):
        simplex = simplex.best(n + 1)
        best = space.solution(simplex.genes[0]), simplex.values[0], simplex.violations[0]
        return so.record_best(s, *best, evaluations=evaluations, **simplex.fields)

    def start(seed):
        with so.drawing(seed, -1) as rng:
            first, *others = space.sample(rng, n + 1)
        blank = so.PopulationSnapshot(iteration=-1, run=so.Run("nelder_mead", seed, maximize))
        return moved(blank, at(first if x0 is None else space.encode(x0), *others), n + 1)

    def step(s):
        simplex, x = so.Population(s.population, s.values, s.violations, maximize), s.population
        centre = x[:n].mean(axis=0)
        tried = at(2 * centre - x[n])  # Reflect the worst vertex.
        place = simplex.merge(tried).order().argmax()
        if place == 0:  # Expand.
            tried = tried.merge(at(3 * centre - 2 * x[n]))
        elif place >= n:  # Contract, outside or inside.
            tried = tried.merge(at((centre + (tried.genes[0] if place == n else x[n])) / 2))
            if simplex[n:].merge(tried).order()[0] != 2:  # That was no better, so shrink.
                return moved(s, simplex[:1].merge(at(*(x[0] + x[1:]) / 2)), n + 2)
        return moved(s, simplex[:n].merge(tried.best(1)), len(tried))

    return so.Stream(step, start, seed=seed, problem=problem)
