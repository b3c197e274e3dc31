"""The same code as the full install, without the packages of the torch and MLX engines.

It has the same name and a version that ends in +light, so pip replaces either with the other.
"""

import os
import runpy
import sys
from pathlib import Path

from packaging.requirements import Requirement
from setuptools import Distribution


class Light(Distribution):
    def parse_config_files(self, *arguments, **options):
        super().parse_config_files(*arguments, **options)
        engines = self.extras_require["torch"] + self.extras_require["mlx"]
        heavy = {Requirement(line).name for line in engines}
        kept = [line for line in self.install_requires if Requirement(line).name not in heavy]
        self.install_requires = self.metadata.install_requires = kept
        self.metadata.version += "+light"


if "sdist" in sys.argv:  # what is built from it would be the full install
    sys.exit("error: The light install has no source archive. Build its wheel: pip wheel ./light")
os.chdir(Path(__file__).resolve().parents[1])
if not Path("energy/version.py").is_file():  # before 21.3, pip builds from a copy of this folder
    sys.exit(
        "error: The light install needs the whole clone, Python 3.11 or newer, and a recent pip.\n"
        "       Run `make install-light`, which finds such a Python or says how to get it."
    )
runpy.run_path("setup.py", {"DISTRIBUTION": Light})
