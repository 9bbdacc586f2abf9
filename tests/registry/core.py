import streamopt as so
from examples.own_algorithm import shrinking_search
from tests.registry.shared import on_a_box, on_a_named_space


def steered(*args, **options):
    return so.pipe(
        shrinking_search(*args, **options),
        so.cooling(so.geometric(1.0, 0.8), field="radius"),
        so.watch(lambda snapshot: snapshot.best_value),
    )


SUBJECTS = {
    "own algorithm": on_a_box(shrinking_search),
    "own algorithm, steered": on_a_box(steered, vectorized=True, maximize=True, constrained=True),
    "own algorithm, named": on_a_named_space(shrinking_search),
}
