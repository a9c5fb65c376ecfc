"""Writes the static pages: an index, and a page and a script for each cell."""

import shutil
from pathlib import Path

from loaderproof import adapters, standalone
from loaderproof.bugs.catalogue import BUGS
from loaderproof.report import page
from scorecard import picture
from scorecard.cells import COUNTED, Card, Cell, Grade


def _address(cell: Cell) -> str:
    return f"{cell.loader}--{cell.name.replace('/', '-')}"


def write(card: Card, folder: Path) -> None:
    shutil.rmtree(folder / "cells", ignore_errors=True)
    (folder / "cells").mkdir(parents=True)
    templates = page.templates(Path(__file__).parent)
    templates.globals.update(
        address=_address,
        colours=picture.COLOURS,
        counted=COUNTED,
        Grade=Grade,
        adapters=adapters.BUILT_IN,
        bugs={bug.name: bug for bug in BUGS},
    )
    for cell in card.cells:
        stem, script, why_none = folder / "cells" / _address(cell), "", ""
        try:
            Path(f"{stem}.py").write_text(script := cell.script(), "utf-8")
        except standalone.InexpressibleError as error:
            why_none = str(error)
        program = script.partition(standalone.MACHINERY)[0].rstrip()
        text = templates.get_template("cell.html").render(
            cell=cell, script=script, program=program, why_none=why_none
        )
        Path(f"{stem}.html").write_text(text, "utf-8")
    (folder / "index.html").write_text(
        templates.get_template("index.html").render(card=card), "utf-8"
    )
    (folder / "scorecard.svg").write_text(picture.draw(card), "utf-8")
