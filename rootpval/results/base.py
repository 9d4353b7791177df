"""What results of every kind can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rootpval.errors import InputError
from rootpval.io import layout
from rootpval.results import report

if TYPE_CHECKING:
    from rootpval.io.output import Objects
    from rootpval.io.stored import Stored


class Answer(ABC):
    """A result that can be shown, stored and read back."""

    kind: ClassVar[str]
    format_version: ClassVar[int] = layout.FORMAT_VERSION

    @abstractmethod
    def _keys(self) -> dict[str, Any]:
        """The JSON object, not yet made strict."""

    @abstractmethod
    def _objects(self) -> "Objects": ...

    @abstractmethod
    def _sections(self) -> list[report.Section]: ...

    @classmethod
    @abstractmethod
    def from_stored(cls, stored: "Stored") -> Self: ...

    @classmethod
    def merged(cls, named_parts: Iterable[tuple[str, Self]]) -> Self:
        """All the parts' toys in one result. The names are for messages."""
        raise InputError(f"Runs and scans can be merged, but not a {cls.kind}. Use more jobs in one run.")

    def to_json(self) -> dict[str, Any]:
        """The JSON object, as a new dict. NaN and infinities, which JSON lacks, become None."""
        return layout.strict_json(self._keys())[0]

    def write(self, target: Any) -> None:
        """Write a ROOT file at a path, or into an open uproot directory.

        An existing file is replaced only if it holds nothing but a result, and stays whole on a failure.
        """
        from rootpval.io import output

        output.write_objects(target, self._objects())

    def __str__(self) -> str:
        return report.as_text(self._sections())

    def _repr_html_(self) -> str:
        return report.as_html(self._sections())
