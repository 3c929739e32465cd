"""One HTML file that holds its own scripts and data."""

import gzip
import json
import posixpath
import re
from base64 import b64encode
from functools import cache
from html import escape

from jinja2 import Template
from msgspec import Struct
from msgspec.structs import asdict

from stepscope.comparison.difference import Difference
from stepscope.comparison.tuning import Tuning
from stepscope.render.page import assets
from stepscope.render.page.content import ReportContent, frame_part
from stepscope.render.page.packing import pack
from stepscope.render.page.sheets.change import change_sheet, tuning_sheet
from stepscope.text import printable

_RELATIVE_IMPORT = re.compile(r'(?<= from ")\.\.?/[^"]+')
_WAYS_IN = ("boot.js", "tensorboard.js")


def report_page(content: ReportContent) -> str:
    return _page(content.label, content.parts_that_fit())


def diff_page(difference: Difference) -> str:
    return _single_view("The race" if difference.race else "What changed", "change", change_sheet(difference))


def tuning_page(tuning: Tuning) -> str:
    return _single_view("What tune found", "tuning", tuning_sheet(tuning))


def notebook_cell(html: str, text: str) -> str:
    """The page in a frame, where neither it nor the notebook can touch the other's styles or scripts.

    A notebook that is not trusted drops the frame and the style, and so shows the text.
    """
    return (
        "<style>iframe + .stepscope-text { display: none }</style>"
        f'<iframe title="stepscope" sandbox="allow-scripts" srcdoc="{escape(html)}" '
        'style="width: 100%; height: 720px; border: 1px solid #8884; border-radius: 6px"></iframe>'
        f'<pre class="stepscope-text">{escape(text)}\n\nTrust this notebook to see the whole page.</pre>'
    )


def _single_view(title: str, view: str, sheet: Struct) -> str:
    return _page(title, {"frame": frame_part(title, f"results/{view}"), view: pack(asdict(sheet))})


def _page(title: str, parts: dict[str, bytes]) -> str:
    template: Template = Template((assets.FRONT / "page.html").read_text("utf-8"), autoescape=True)
    encoded = {name: b64encode(part).decode() for name, part in parts.items()}
    scripts = {"boot": assets.modules()["boot.js"], "modules": _packed_modules()}
    return template.render(title=printable(title), style=assets.style(), parts=encoded, **scripts)


@cache
def _packed_modules() -> str:
    """The page gives each a `data:` address. Nothing is relative to one, so imports go through an import map."""

    def mapped(name: str, text: str) -> str:
        folder = posixpath.join("stepscope", posixpath.dirname(name))
        return _RELATIVE_IMPORT.sub(lambda path: posixpath.normpath(posixpath.join(folder, path[0])), text)

    texts = {name: mapped(name, text) for name, text in assets.modules().items() if name not in _WAYS_IN}
    return b64encode(gzip.compress(json.dumps(texts).encode(), mtime=0)).decode()
