"""A model's settings. They have a module of their own, so that models import no hub client."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Config: TypeAlias = Mapping[str, Any]
