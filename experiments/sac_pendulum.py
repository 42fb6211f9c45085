"""SAC swings the pendulum up with continuous torque."""

from rl_lightning import SAC, main, recipes

if __name__ == "__main__":
    main(SAC, recipe=recipes.SAC_PENDULUM)
