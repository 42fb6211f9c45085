"""DQN plays Atari's Pong from pixels. It needs the `atari` extra."""

from rl_lightning import DQN, main, recipes

if __name__ == "__main__":
    main(DQN, recipe=recipes.DQN_PONG)
