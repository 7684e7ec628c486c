"""The `[recipe]` table of a profile."""

from stella_cli.config.strict import Strict


class Recipe(Strict):
    pass
