"""Recover the Black-Scholes volatility of a million call options from their prices."""

import numpy as np
from scipy.special import ndtr

import streamopt as so

SPOT, RATE = 100.0, 0.03


def call_price(volatility, strike, years):
    spread = volatility * np.sqrt(years)
    discounted = strike * np.exp(-RATE * years)
    d1 = np.log(SPOT / discounted) / spread + spread / 2
    return SPOT * ndtr(d1) - discounted * ndtr(d1 - spread)


if __name__ == "__main__":
    rng, count = np.random.default_rng(0), 1_000_000
    strikes, years = rng.uniform(80, 120, count), rng.uniform(0.25, 2, count)
    volatilities = rng.uniform(0.1, 0.8, count)
    prices = call_price(volatilities, strikes, years)
    prices[0] = 2 * SPOT  # A bad quote, which no volatility explains.

    result = so.find_root(call_price, 0.001, 5, args=(strikes, years), target=prices, xtol=1e-10)

    worst = np.nanmax(np.abs(result.best - volatilities))
    print(f"{result.converged.sum():,} of {count:,} options solved, to within {worst:.0e}")
    print(f"{result.evaluations / count:.1f} evaluations each; the bad quote: {result.statuses[0]}")
