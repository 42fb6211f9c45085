"""DQN swings the acrobot's tip above the line."""

from rl_lightning import DQN, main, recipes

if __name__ == "__main__":
    main(DQN, recipe=recipes.DQN_ACROBOT)
