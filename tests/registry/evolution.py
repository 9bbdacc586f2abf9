from functools import partial

import streamopt as so
from tests.registry.shared import on_a_box, on_a_named_space

SUBJECTS = {
    "cma_es": on_a_box(so.cma_es),
    "cma_es, diagonal": on_a_box(
        partial(so.cma_es, diagonal=True), vectorized=True, maximize=True, constrained=True
    ),
    "cma_es, named": on_a_named_space(so.cma_es),
}
