"""Makes self-contained HTML pages from the templates in `templates/`."""

import base64
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dqn.support.own_files import RECORD

SECONDS_BETWEEN_FILES = 60  # of one page, at the most


def render_page(template: str, **content: Any) -> bytes:
    pages = Environment(
        loader=PackageLoader("dqn.support"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["png"] = _data_url
    return pages.get_template(template).render(**content).encode()


def unrecorded_files(page: Path, heading: str, tables: Collection[str] = ()) -> list[str]:
    """Names the files beside a page that were written with it, by a release that kept no record.

    Such a page has `heading` and embeds its PNGs. Their PDFs were written among them, then the
    `tables`, and the page last. A file with any other time has been edited or put there since.
    """
    record = page.with_name(RECORD)
    if not page.is_file() or (record.exists() and f'"{page.name}"'.encode() in record.read_bytes()):
        return []
    html = page.read_bytes()
    pictures = [
        path
        for path in page.parent.glob("*.png")
        if path.is_file() and f'"{_data_url(path.read_bytes())}"'.encode() in html
    ]
    if not pictures or f"<h2>{heading}</h2>".encode() not in html:
        return []
    drawn, end = [path.stat().st_mtime for path in pictures], page.stat().st_mtime
    if not max(drawn) <= end <= max(drawn) + SECONDS_BETWEEN_FILES:
        return []
    starts = {path.with_suffix(".pdf"): min(drawn) - SECONDS_BETWEEN_FILES for path in pictures}
    starts |= {page.with_name(name): max(drawn) for name in tables}
    others = [p for p, start in starts.items() if p.is_file() and start <= p.stat().st_mtime <= end]
    return [path.name for path in (page, *pictures, *others)]


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
