"""An analysis as the user states it, in a file or in Python. No file has been read yet."""

from rootpval._util.tables import validated
from rootpval.config.channels import Channel, Sample, Systematic
from rootpval.config.options import Axis, Test
from rootpval.config.parameters import Correlation, Parameter
from rootpval.config.root import Description, Workspace
from rootpval.inference.options import Toys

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
