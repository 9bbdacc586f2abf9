"""Particle swarm (Kennedy and Eberhart 1995). `population` holds each particle's own best."""

import attrs

import streamopt as so


@attrs.frozen(kw_only=True)
class Swarm(so.PopulationSnapshot):
    motion: tuple = ()  # Positions and velocities.


@attrs.frozen(kw_only=True)
class ParticleSwarm(so.PopulationMethod):
    name = "particle_swarm"
    population: int = 30

    def initial(self, run):
        return Swarm(iteration=-1, run=run)

    def propose(self, s):
        with so.drawing(s.run.seed, s.iteration) as rng:
            if not s.motion:
                return self.problem.space.sample(rng, self.population), 0.0
            own, social = 1.496 * rng.random((2, *s.population.shape))
        (x, v), leader = s.motion, self.members(s).best(1).genes
        v = 0.73 * v + own * (s.population - x) + social * (leader - x)
        return self.problem.space.snapped(x + v), v

    def select(self, s, x, v, values, violations):
        bests = self.members(s).challenged(so.Population(x, values, violations))
        return {"motion": (x, v), **bests.fields}


particle_swarm = so.optimiser(ParticleSwarm)
