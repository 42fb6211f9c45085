#!/usr/bin/env bash
# Checks and times everything that needs a CUDA GPU. Needs the `dev`, `peers` and `box2d` extras,
# and JAX with CUDA support.
set -euo pipefail
cd "$(dirname "$0")/.."
logs=$(mktemp -d)

python -m pytest tests/engine/test_gpu.py --numprocesses auto --maxprocesses 12
for script in experiments/{dqn,ppo,reinforce,sac}_*.py; do
  python "$script" --accelerator gpu --log_dir "$logs"
done
python benchmarks/speed.py --suite gpu
python benchmarks/devices.py
