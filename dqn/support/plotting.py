"""Gives all figures one style. They need no display, and never read users' text as maths."""

import io
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

FONT = "DejaVu Sans"  # ships with matplotlib
DPI = 130
# This is Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C564B")
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # or each title is measured against its ticks, which is slow
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def style(texts: Iterable[str] = ()) -> Iterator[None]:
    """Applies the style, with whatever installed fonts the letters of `texts` need."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    fonts = dict.fromkeys([FONT, *filter(None, map(_font_with, sorted(set("".join(texts)))))])
    with matplotlib.rc_context():
        matplotlib.style.use("default")  # whatever the user's own settings are
        matplotlib.rcParams.update(STYLE | {"font.family": list(fonts)})
        yield


def drawable(text: str) -> str:
    """Replaces each letter that no installed font has with its code point."""
    return "".join(c if c == "\n" or _font_with(c) else f"[U+{ord(c):04X}]" for c in text)


def render(figure: Figure, name: str) -> bytes:
    """Returns the content of a file of that name, whose suffix gives the format."""
    buffer, kind = io.BytesIO(), name.rpartition(".")[2]
    undated = {"CreationDate": None} if kind == "pdf" else None  # so it repeats exactly
    figure.savefig(buffer, format=kind, dpi=max(DPI, figure.dpi), metadata=undated)
    return buffer.getvalue()


@cache
def _font_with(letter: str) -> str | None:
    upright = (f for f in font_manager.fontManager.ttflist if f.style == "normal")
    for font in sorted(upright, key=lambda font: (font.name != FONT, font.weight != 400)):
        with suppress(OSError, RuntimeError):  # a font that has been removed
            if "Last Resort" not in font.name and FT2Font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None
