"""Streams made of other streams."""

from streamopt.hybrids.islands import IslandsSnapshot, islands
from streamopt.hybrids.one_call import minimize, scipy_method
from streamopt.hybrids.polish import polished
from streamopt.hybrids.portfolio import Portfolio, PortfolioSnapshot, portfolio
from streamopt.hybrids.restarts import restarts

__all__ = [
    "IslandsSnapshot",
    "Portfolio",
    "PortfolioSnapshot",
    "islands",
    "minimize",
    "polished",
    "portfolio",
    "restarts",
    "scipy_method",
]
