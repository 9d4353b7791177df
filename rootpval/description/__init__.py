"""An analysis as the user states it, in a file or in Python. No file has been read yet."""

from rootpval.description.base import validated
from rootpval.description.channels import Channel, Sample, Systematic
from rootpval.description.options import Axis, Test, Toys
from rootpval.description.parameters import Correlation, Parameter
from rootpval.description.root import Description, Workspace

__all__ = [
    "Axis",
    "Channel",
    "Correlation",
    "Description",
    "Parameter",
    "Sample",
    "Systematic",
    "Test",
    "Toys",
    "Workspace",
    "validated",
]
