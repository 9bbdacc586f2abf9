"""A whole new optimiser in one file: random search in a shrinking box around the best point.

It gets every stage, space, constraint and objective wrapper, and ask and tell, from the core.
"""

import attrs
import numpy as np

import streamopt as so


@attrs.frozen(kw_only=True)
class ShrinkingSnapshot(so.SearchSnapshot):
    schedulable = ("radius",)

    radius: float = 1.0


@attrs.frozen
class ShrinkingSearch(so.PopulationMethod):
    name = "shrinking_search"
    snapshot_type = ShrinkingSnapshot

    population: int = 20

    def initial(self, run):
        return ShrinkingSnapshot(iteration=-1, run=run)

    def propose(self, snapshot):
        space = self.problem.space
        with so.drawing(snapshot.run.seed, snapshot.iteration) as rng:
            genes = space.sample(rng, self.population)
        if snapshot.best is not None:
            centre = space.encode(snapshot.best)
            genes = space.snapped(centre + snapshot.radius * (genes - centre))
        return genes, None

    def select(self, snapshot, genes, extra, values, violations):
        return {"radius": snapshot.radius * 0.9}


shrinking_search = so.optimiser(ShrinkingSearch)


if __name__ == "__main__":
    stream = shrinking_search(lambda x: np.sum((x - 1) ** 2), [(-5, 5)] * 2, seed=1)
    final = so.solve(stream, so.max_iterations(150))
    print(f"best {final.best.round(4)} after {final.evaluations} evaluations")
