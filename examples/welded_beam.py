"""Design the cheapest welded beam that meets seven constraints, in 300 evaluations."""

import streamopt as so
from streamopt.problems.designs import welded_beam

if __name__ == "__main__":
    final = so.minimize(welded_beam(), budget=300, seed=1)
    print(f"cost {final.best_value:.5f} at {final.best.round(4)}")
    print(f"evaluations by member: {dict(final.spent)}")
