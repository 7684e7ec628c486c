"""The `[model]` table of a profile."""

from stella_cli.config.strict import Strict


class ModelSpec(Strict):
    pass
