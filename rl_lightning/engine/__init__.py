"""Runs hooks written for one agent: for many seeds at once, compiled, or in CUDA graphs."""

from rl_lightning.engine.compiler.accelerate import Accelerated, Engine, why_not_compile
from rl_lightning.engine.optimizers import Optimizers
from rl_lightning.engine.population import Population
from rl_lightning.engine.randomness import RandomStream

__all__ = ["Accelerated", "Engine", "Optimizers", "Population", "RandomStream", "why_not_compile"]
