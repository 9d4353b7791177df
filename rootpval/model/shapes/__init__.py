"""Spectra in one observable: densities and their integrals over bins, with derivatives."""

from rootpval.model.shapes.base import Integrator, Shape, Values
from rootpval.model.shapes.functions import FunctionShape, FunctionTemplate
from rootpval.model.shapes.registry import make_shape, register_shape
from rootpval.model.shapes.response import Response
from rootpval.model.shapes.smooth import Smooth
from rootpval.model.shapes.tabulated import Flat, Histogram

__all__ = [
    "Flat",
    "FunctionShape",
    "FunctionTemplate",
    "Histogram",
    "Integrator",
    "Response",
    "Shape",
    "Smooth",
    "Values",
    "make_shape",
    "register_shape",
]
