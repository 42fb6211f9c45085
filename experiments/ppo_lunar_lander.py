"""PPO lands the lander. It needs the `box2d` extra."""

from rl_lightning import PPO, main, recipes

if __name__ == "__main__":
    main(PPO, recipe=recipes.PPO_LUNAR_LANDER)
