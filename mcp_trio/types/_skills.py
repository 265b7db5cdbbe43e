"""The entries of the skills extension."""

from typing import Any

from ._model import Model, model


@model
class SkillResource(Model):
    """One file of a skill.

    Attributes:
        uri: Where to read it.
        digest: ``sha256:`` and the hash of its bytes, in hexadecimal.
        size: Its length in bytes.
    """

    uri: str
    digest: str
    size: int


@model
class Skill(Model):
    """A server's description of a folder of instructions for a model.

    Attributes:
        uri: That of its ``SKILL.md``. This identifies it within its server; its name does not.
        frontmatter: The YAML at the top of that file, which has ``name`` and ``description``.
        resources: All of its files; or ``"dynamic"`` if they are made on demand, with no digests.
    """

    uri: str
    frontmatter: dict[str, Any]
    resources: list[SkillResource] | str
