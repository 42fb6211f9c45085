"""The reward lab: `compare` says which reward learns faster, `audit` what a reward asks for."""

from rl_lightning.study.auditing.auditor import audit
from rl_lightning.study.comparison.comparing import compare

__all__ = ["audit", "compare"]
