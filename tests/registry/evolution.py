from functools import partial

import streamopt as so
from tests.registry.shared import on_a_box, on_a_named_space


def restarted(optimiser, *stages):
    return lambda *args, **options: so.pipe(
        optimiser(*args, **options), *stages, so.restarts(so.max_iterations(2))
    )


def strategy(**options):
    return partial(so.evolution_strategy, parents=3, offspring=10, **options)


HARD = {"vectorized": True, "maximize": True, "constrained": True}

SUBJECTS = {
    "cma_es": on_a_box(so.cma_es),
    "cma_es, diagonal": on_a_box(partial(so.cma_es, diagonal=True), **HARD),
    "cma_es, named": on_a_named_space(so.cma_es),
    "cma_es, restarted": on_a_box(restarted(so.cma_es), **HARD),
    "cma_es, named and restarted": on_a_named_space(
        restarted(so.cma_es, so.watch(lambda snapshot: snapshot.sigma))
    ),
    "differential_evolution": on_a_box(so.differential_evolution, **HARD),
    "differential_evolution, named": on_a_named_space(so.differential_evolution),
    "one_plus_one": on_a_box(so.one_plus_one, steps=40, **HARD),
    "one_plus_one, named": on_a_named_space(so.one_plus_one, steps=40),
    "evolution_strategy": on_a_box(strategy()),
    "evolution_strategy, plus": on_a_box(strategy(selection="plus", mutation="one_step"), **HARD),
    "evolution_strategy, ipop": on_a_box(
        lambda *args, **options: so.restarts(so.max_iterations(5), "ipop")(
            strategy()(*args, **options)
        )
    ),
    "evolution_strategy, correlated": on_a_box(strategy(mutation="correlated")),
    "evolution_strategy, directed": on_a_named_space(strategy(mutation="directed")),
    "evolution_strategy, independent": on_a_box(strategy(mutation="coordinate_independent")),
}
