from functools import partial

import streamopt as so
from streamopt.hybrids.restarts import restarts
from tests.registry.shared import on_a_box, on_a_named_space


def restarted(optimiser, *stages):
    return lambda *args, **options: so.pipe(
        optimiser(*args, **options), *stages, restarts(so.max_iterations(2))
    )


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
}
