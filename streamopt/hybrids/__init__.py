"""Streams made of other streams."""

from streamopt.hybrids.asynchrony import asynchronous
from streamopt.hybrids.chaining import ChainSnapshot, then
from streamopt.hybrids.islands import IslandsSnapshot, islands
from streamopt.hybrids.minimizing import minimize, scipy_method
from streamopt.hybrids.nesting import absorb
from streamopt.hybrids.polish import polished
from streamopt.hybrids.portfolio import Portfolio, portfolio
from streamopt.hybrids.racing import RaceSnapshot, race
from streamopt.hybrids.restarts import restarts
from streamopt.hybrids.study import Study, StudySnapshot
from streamopt.hybrids.turns import PortfolioSnapshot

__all__ = [
    "ChainSnapshot",
    "IslandsSnapshot",
    "Portfolio",
    "PortfolioSnapshot",
    "RaceSnapshot",
    "Study",
    "StudySnapshot",
    "absorb",
    "asynchronous",
    "islands",
    "minimize",
    "polished",
    "portfolio",
    "race",
    "restarts",
    "scipy_method",
    "then",
]
