"""Checks for the author of a new algorithm."""

from rl_lightning.testing.checks import check_algorithm

__all__ = ["check_algorithm"]
