"""PPO balances the pole."""

from rl_lightning import PPO, main, recipes

if __name__ == "__main__":
    main(PPO, recipe=recipes.PPO_CARTPOLE)
