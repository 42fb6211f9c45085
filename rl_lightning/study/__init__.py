"""The reward lab: `audit` a reward, `compare` rewards, and `tune` their weights and settings."""

from rl_lightning.study.auditing.auditor import audit
from rl_lightning.study.comparison.comparing import compare
from rl_lightning.study.tuning.tuner import tune

__all__ = ["audit", "compare", "tune"]
