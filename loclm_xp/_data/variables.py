"""What was learned about one column of x."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from .columns import Label, Unit


@dataclass(frozen=True)
class Variable:
    """A column as the user gave it: one design column, or a dummy for each level but one."""

    key: Hashable  # its name, or else its position
    position: int  # among the columns of x
    kind: Unit | Literal["factor"]
    levels: tuple[Label, ...] = ()
    in_distance: bool = True
    in_model: bool = True

    @property
    def width(self) -> int:
        return len(self.levels) - 1 if self.kind == "factor" else 1
