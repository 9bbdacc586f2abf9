from functools import partial

import streamopt as so
from tests.registry.shared import on_a_box, on_a_named_space


def polished(optimiser):
    return lambda *args, **options: so.polished(so.max_iterations(1))(optimiser(*args, **options))


def injected_portfolio(*args, **options):
    halved = so.inject(lambda s: [s.best / 2] if s.iteration % 7 == 3 else None)
    return halved(so.portfolio(*args, **options))


with_surrogate = partial(so.cma_es, surrogate=True)

HARD = {"vectorized": True, "maximize": True, "constrained": True}

SUBJECTS = {
    "portfolio": on_a_box(so.portfolio, steps=120),
    "portfolio, cut short": on_a_box(partial(so.portfolio, budget=150), steps=70, **HARD),
    "portfolio, named": on_a_named_space(partial(so.portfolio, budget=400), steps=70),
    "portfolio, injected": on_a_box(injected_portfolio, steps=40),
    "polished cma_es": on_a_box(polished(so.cma_es), steps=20),
    "polished differential_evolution": on_a_box(polished(so.differential_evolution), **HARD),
    "polished genetic_algorithm, named": on_a_named_space(polished(so.genetic_algorithm)),
    "cma_es with a surrogate": on_a_box(with_surrogate, maximize=True, steps=20),
    "cma_es with a surrogate, named": on_a_named_space(with_surrogate),
}
