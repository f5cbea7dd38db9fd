"""Figures as embedded pictures, one for each panel, within a budget of bytes."""

import base64
import io
import warnings
from dataclasses import dataclass

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageChops

from bayes_stpca.report.sheet import WIDTH

BUDGET = 4_300_000  # Characters for all pictures, which keeps a page under 5 MB.
_DPI = 150
_SMALLEST = 200  # Pixels across.


@dataclass
class Tile:
    """One panel."""

    alt: str
    is_wide: bool
    size: tuple[int, int]
    png: bytes

    @property
    def uri(self) -> str:
        """The picture, for an `img` element's `src`."""
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def cut(figure: Figure) -> list[Tile]:
    """Draw a sheet, and cut it into its cells."""
    drawn = _draw(figure)
    tiles = []
    for cell in figure.subfigs:
        left, bottom, right, top = (round(edge) for edge in cell.bbox.extents)
        part = drawn.crop(
            (left, max(drawn.height - top, 0), min(right, drawn.width), drawn.height - bottom)
        )
        if not cell.axes:  # A key, which needs only as much room as its entries.
            blank = Image.new(part.mode, part.size, part.getpixel((0, 0)))
            ink = ImageChops.difference(part, blank).getbbox(alpha_only=False) or (0, 0, *part.size)
            part = part.crop(
                (0, 0, min(part.width, int(WIDTH * _DPI)), min(ink[3] + 10, part.height))
            )
        is_wide = part.width > 2 * WIDTH * _DPI
        tiles.append(Tile(str(cell.get_label()), is_wide, part.size, _png(part)))
    return tiles


def uncut(figure: Figure, alt: str) -> Tile:
    """A whole figure as one picture."""
    drawn = _draw(figure)
    return Tile(alt, drawn.width > 2 * WIDTH * _DPI, drawn.size, _png(drawn))


def whole(figure: Figure, limit: int) -> bytes:
    """A sheet as one PNG of fewer than `limit` bytes."""
    for dpi in (110, 90, 75, 60, 45):
        if len(png := _png(_draw(figure, dpi))) < limit:
            break
    return png


def shrink(tiles: list[Tile]) -> None:
    """Lower the resolution of the heaviest pictures until all are within the budget."""
    while 4 / 3 * sum(len(tile.png) for tile in tiles) > BUDGET:
        tile = max(tiles, key=lambda tile: len(tile.png))
        picture = Image.open(io.BytesIO(tile.png)).convert("RGB")
        if picture.width < _SMALLEST:
            return
        size = int(0.7 * picture.width), int(0.7 * picture.height)
        tile.png = _png(picture.resize(size, Image.Resampling.BOX))


def _draw(figure: Figure, dpi: int = _DPI) -> Image.Image:
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():  # The page's text has such labels in the reader's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))


def _png(picture: Image.Image) -> bytes:
    """With a palette, at a third of the size. This method keeps the background's exact colour."""
    buffer = io.BytesIO()
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(buffer, "PNG")
    return buffer.getvalue()
