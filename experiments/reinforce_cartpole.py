"""REINFORCE balances the pole, with the lecture's settings."""

from rl_lightning import REINFORCE, main, recipes

if __name__ == "__main__":
    main(REINFORCE, recipe=recipes.REINFORCE_CARTPOLE)
