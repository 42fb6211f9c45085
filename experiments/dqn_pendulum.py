"""DQN swings the pendulum up with five torques."""

from rl_lightning import DQN, main, recipes

if __name__ == "__main__":
    main(DQN, recipe=recipes.DQN_PENDULUM)
