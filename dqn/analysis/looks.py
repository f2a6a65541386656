"""How a report's figures look: their width, font and style, and each variant's colour."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib import font_manager

from dqn.analysis.variants import Variant
from dqn.errors import ConfigError, suggest
from dqn.settings import ReportSettings
from dqn.support import plotting
from dqn.support.files import user_path

LineStyles = Mapping[Variant, dict[str, Any]]
WIDTHS = {1: 3.25, 2: 6.75}  # in inches, for one column and for two
# Okabe and Ito's colours, ordered so that neighbours differ in lightness too.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#CC79A7", "#009E73", "#56B4E9", "#D55E00", "#777777")
MARKERS = "os^DvPX"  # one fewer than the colours, so that a colour comes back with another marker
BASELINE_DASHES = (0, (3, 1.5))
GENERIC_FONTS = ("serif", "sans-serif", "monospace")
PAPER: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.grid": True,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0,
    "figure.dpi": 200,
    **{f"{axis}tick.labelsize": "small" for axis in "xy"},
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}
# No style may change these, as the printed size, the fonts' kind and the layout rest on them.
FIXED: dict[Any, Any] = {
    **{key: plotting.STYLE[key] for key in ("text.parse_math", "pdf.fonttype", "axes.titley")},
    "text.usetex": False,
    "pdf.use14corefonts": False,
    "savefig.bbox": None,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


@contextmanager
def paper_style(settings: ReportSettings, texts: Iterable[str] = ()) -> Iterator[None]:
    """Figures that are made within it take their width from `figure.figsize`."""
    with plotting.style(texts):
        parameters = matplotlib.rcParams
        fallbacks = list(parameters["font.family"])
        parameters.update(PAPER)
        for name in settings.style:
            _use_style(name)
        first = [_font(settings.font)] if settings.font else parameters["font.family"]
        parameters["font.family"] = list(dict.fromkeys([*first, *fallbacks]))
        parameters["figure.figsize"] = (settings.width or WIDTHS[settings.columns], 1)
        parameters.update(FIXED)
        if size := settings.font_size:
            scale = size / parameters["font.size"]
            for key, points in parameters.find_all(r"(font\.|font|title|label)size$").items():
                if isinstance(points, float):  # and not a word, such as small
                    parameters[key] = points * scale
        # With no ticks and large text, the labels of two axes would meet in the corner.
        pad = 0.45 * parameters["font.size"] - parameters["xtick.major.size"]
        parameters["xtick.major.pad"] = max(parameters["xtick.major.pad"], pad)
        _refuse_other_than_truetype()
        yield


def looks_of(variants: Sequence[Variant]) -> LineStyles:
    """Gives each variant a colour, and a marker for greyscale. Baselines are dashed."""
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", COLOURS)
    if matplotlib.rcParams["axes.prop_cycle"] == matplotlib.rcParamsDefault["axes.prop_cycle"]:
        colours = COLOURS
    return {
        variant: {
            "color": colour,
            "marker": marker,
            "linestyle": BASELINE_DASHES if variant.is_baseline else "-",
        }
        for variant, colour, marker in zip(
            variants, itertools.cycle(colours), itertools.cycle(MARKERS)
        )
    }


def _use_style(name: str) -> None:
    known = [style for style in matplotlib.style.available if not style.startswith("_")]
    if name in (*known, "default"):
        return matplotlib.style.use(name)
    if not user_path(name).is_file():
        raise ConfigError(
            f"style={name} is no file, nor a style of Matplotlib's.{suggest(name, known)} Those "
            f"are {', '.join(known)}."
        )
    try:
        found = matplotlib.rc_params_from_file(user_path(name), True, use_default_template=False)
    except ValueError as error:
        raise ConfigError(f"style={name} is not a Matplotlib style: {error}") from None
    if not found:
        raise ConfigError(f"style={name} sets nothing. Write lines such as axes.grid: False.")
    return matplotlib.style.use(user_path(name))


def _font(name: str) -> str:
    """Returns the family of an installed font or of a font's file."""
    if (path := user_path(name)).is_file():
        try:
            font_manager.fontManager.addfont(path)
        except RuntimeError:
            raise ConfigError(f"font={name} is not a font. Give a .ttf file.") from None
        return str(font_manager.get_font(path).family_name)
    known = [*GENERIC_FONTS, *font_manager.get_font_names()]
    if not (found := [family for family in known if family.lower() == name.lower()]):
        raise ConfigError(
            f"font={name} is not installed.{suggest(name, known)} Give its .ttf file, or one that "
            "comes with Matplotlib: STIXGeneral, which is like Times, DejaVu Serif or DejaVu Sans."
        )
    return found[0]


def _refuse_other_than_truetype() -> None:
    path = font_manager.findfont(font_manager.FontProperties())
    with open(path, "rb") as file:
        if file.read(4) == b"OTTO":
            raise ConfigError(
                f"{path} has PostScript outlines, and the PDFs embed TrueType fonts. Give font= a "
                ".ttf file, or STIXGeneral."
            )
