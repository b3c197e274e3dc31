"""`energy share`."""

from pathlib import Path
from typing import Annotated

import typer

from energy.cli.options import new_file
from energy.cli.printing import labelled, print_lines, say, wrap
from energy.dataset import share as sharing
from energy.dataset.credit import Metadata
from energy.words import plain, size


def share(
    run: Annotated[
        Path,
        typer.Argument(metavar="RUN", help="The folder of a run, or of a study or tune."),
    ],
    out: Annotated[
        Path | None, new_file((".zip",), "The zip to write. Default: the run's name, here.")
    ] = None,
) -> None:
    """The run must be finished, unedited, from a real sensor and free of personal details. You see
    everything that the zip reveals. Nothing is uploaded.
    """
    path, revealed = sharing.share(run.expanduser(), out and out.expanduser(), say)
    print_lines(wrap("The check passed. Anyone who gets the zip can read this:"), "bold")
    print_lines(["", *labelled(revealed), ""])
    print_lines(
        [f"Wrote {plain(path)} ({size(path.stat().st_size)}). Nothing was uploaded."], "bold"
    )
    print_lines(
        wrap(
            "If all of the above may be public, attach the zip to a new issue in this project's "
            'repository, with the template "Send a run". It will be published under the '
            f"project's licence, {Metadata.licence}."
        )
    )
