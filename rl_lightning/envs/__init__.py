"""Environments behind one batched interface: Gymnasium's, vector envs and tensor envs."""

from rl_lightning.envs.base import TensorEnv

__all__ = ["TensorEnv"]
