"""SAC rocks the car up to the flag with continuous force."""

from rl_lightning import SAC, main, recipes

if __name__ == "__main__":
    main(SAC, recipe=recipes.SAC_MOUNTAIN_CAR)
