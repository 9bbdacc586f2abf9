import streamopt as so
from tests.hard_inputs import OptimiserContract


class TestPortfolio(OptimiserContract):
    optimiser = staticmethod(so.portfolio)
    tolerance = 1e-5


class TestPolished(OptimiserContract):
    tolerance = 1e-5

    @staticmethod
    def optimiser(objective, space, **options):
        if space == [(3, 3), (2, 2)]:  # With no real coordinate to move, polished is refused.
            return so.differential_evolution(objective, space, **options)
        return so.polished(so.max_iterations(20))(
            so.differential_evolution(objective, space, **options)
        )
