"""Checks for your own algorithms and tensor envs."""

from rl_lightning.testing.checks import check_algorithm
from rl_lightning.testing.mirror import check_tensor_env

__all__ = ["check_algorithm", "check_tensor_env"]
