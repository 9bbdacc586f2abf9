import streamopt as so
from examples.nelder_mead import nelder_mead
from examples.particle_swarm import particle_swarm
from tests.registry.shared import on_a_box, on_a_named_space


def on_a_problem(build):
    return lambda objective, space, seed, **options: build(
        so.Problem(objective, space, **options), seed=seed
    )


@on_a_problem
def chain(problem, seed):
    return so.pipe(
        so.genetic_algorithm(problem, population=8, seed=seed),
        so.then(lambda s: so.simulated_annealing(problem, x0=s.best), so.max_iterations(2)),
        so.then(lambda s: so.cma_es(problem, x0=s.best), so.max_iterations(1)),
    )


@on_a_problem
def race(problem, seed):
    runs = so.cma_es(problem), particle_swarm(problem, population=6), nelder_mead(problem)
    return so.race(runs, seed=so.resolve_seed(seed), halving=True)


@on_a_problem
def nested(problem, seed):
    final = so.then(lambda s: so.race([so.cma_es(problem, x0=s.best)] * 2), so.max_iterations(1))
    return so.restarts(so.max_iterations(4))(final(nelder_mead(problem, seed=seed)))


HARD = {"vectorized": True, "maximize": True, "constrained": True}

SUBJECTS = {
    "then": on_a_box(chain, steps=8),
    "then, named": on_a_named_space(chain, steps=8),
    "race": on_a_box(race, steps=20, **HARD),
    "race in then in restarts": on_a_box(nested, steps=12),
    "particle swarm": on_a_box(particle_swarm, **HARD),
    "particle swarm, named": on_a_named_space(particle_swarm),
    "Nelder-Mead": on_a_box(on_a_problem(nelder_mead), steps=30, **HARD),
}
