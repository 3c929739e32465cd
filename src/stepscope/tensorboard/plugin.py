"""The `stepscope` tab.

TensorBoard imports this as it starts, and would die of an import error, so the readers are imported when first used.
"""

import logging
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBContext, TBPlugin
from werkzeug import Request

from stepscope.errors import StepscopeError
from stepscope.render.page import assets
from stepscope.tensorboard.logdir import Profile, profiles
from stepscope.text import printable

if TYPE_CHECKING:
    from stepscope.render.page.content import ReportContent

_SCRIPT = "text/javascript"
_OPEN_PROFILES = 3


class StepscopePlugin(TBPlugin):  # type: ignore[misc]
    plugin_name = "stepscope"

    def __init__(self, context: TBContext) -> None:
        self._logdir = context.logdir
        self._reading = threading.Lock()  # A big trace takes much memory, so one is read at a time.

    def is_active(self) -> bool:
        return bool(self._profiles())

    def frontend_metadata(self) -> FrontendMetadata:
        return FrontendMetadata(es_module_path="/tensorboard.js", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Callable[..., Any]]:
        texts = {f"/{name}": (text, _SCRIPT) for name, text in assets.modules().items()}
        texts["/page.css"] = assets.style(), "text/css"
        routes: dict[str, Callable[[Request], Any]] = {
            **{route: partial(Respond, content=text, content_type=kind) for route, (text, kind) in texts.items()},
            "/profiles": self._serve_profiles,
            "/part": self._serve_part,
        }
        return {route: Request.application(serve) for route, serve in routes.items()}

    def _profiles(self) -> list[Profile]:
        return profiles(self._logdir)

    def _serve_profiles(self, request: Request) -> Any:
        listed = [{"name": each.name, "kind": each.kind, "version": each.version} for each in self._profiles()]
        return Respond(request, listed, "application/json")

    def _serve_part(self, request: Request) -> Any:
        name = request.args.get("profile", "")
        try:
            with self._reading:
                content = _content(self._logdir, name, request.args.get("version"))
                part = content.part(request.args.get("name", ""))
        except _NotListedError:
            return Respond(request, "The log folder holds no such run or trace.", "text/plain", code=404)
        except StepscopeError as error:
            return Respond(request, printable(str(error)), "text/plain", code=422)
        except Exception as error:
            logging.getLogger(__name__).exception("stepscope could not read %s", printable(name))
            return Respond(request, printable(f"stepscope failed on it: {error!r}"), "text/plain", code=500)
        if part is None:
            return Respond(request, "There is no such part.", "text/plain", code=404)
        return Respond(request, part, "application/octet-stream", content_encoding="gzip")


class _NotListedError(Exception):
    pass


@lru_cache(maxsize=_OPEN_PROFILES)
def _content(logdir: str, name: str, version: str | None) -> "ReportContent":
    """The tab names the version that it opened, so a run that is still growing is not read again for each part."""
    from stepscope.api.output import content_of
    from stepscope.pipeline.job import analyse
    from stepscope.read.locate.search import find, find_among

    # A request picks from the list, and so never names a path.
    if (profile := next((each for each in profiles(logdir) if each.name == name), None)) is None:
        raise _NotListedError
    return content_of(
        analyse(find_among(profile.path, profile.files) if profile.kind == "traces" else find(profile.path))
    )
