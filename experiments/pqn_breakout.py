"""PQN plays MinAtar's Breakout. It needs the `minatar` extra."""

from rl_lightning import PQN, main, recipes

if __name__ == "__main__":
    main(PQN, recipe=recipes.PQN_BREAKOUT)
