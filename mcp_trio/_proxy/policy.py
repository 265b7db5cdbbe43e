"""The settings that say who shares an upstream server, and how long it runs."""

import attrs
from attrs.validators import ge, gt, optional

from .._host.entry import ServerConfig
from .._log import log
from .._os.exclusive import ExclusiveStdio
from .._targets import Stdio

MAX_CHILDREN = 64


@attrs.frozen(kw_only=True)
class Policy:
    """The checked options of `proxy`."""

    shared: bool = False
    idle_timeout: float | None = attrs.field(default=None, validator=optional(gt(0)))
    max_children: int = attrs.field(default=MAX_CHILDREN, validator=ge(1))
    exclusive: bool = False

    def prepare(self, config: ServerConfig) -> ServerConfig:
        """Return the entry that every caller's group opens, so that they share one login."""
        for warning in config.warnings:
            log.warning("%s", warning)
        config = attrs.evolve(config._as_opened(), oauth=None, warnings=())
        if self.exclusive and isinstance(config.target, Stdio):
            fields = attrs.asdict(config.target, recurse=False)
            return attrs.evolve(config, target=ExclusiveStdio(**fields))
        return config
