"""Convert a binned case to HistFactory XML for RooStats: write_xml.py CASE FOLDER TARGET."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import common
from pyhf.writexml import writexml

if __name__ == "__main__":
    case, folder, target = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    for part in ("xml", "data"):
        (target / part).mkdir()
    top = writexml(common.workspace(case, folder), target / "xml", target / "data", "model")
    (target / "top.xml").write_bytes(top)
    # HistFactory would drop the MC statistics of bins whose error is below 5%.
    for path in (target / "xml").glob("*.xml"):
        channel = ElementTree.parse(path)
        setting = ElementTree.Element("StatErrorConfig", RelErrorThreshold="0", ConstraintType="Gaussian")
        channel.getroot().insert(1, setting)
        channel.write(path)
