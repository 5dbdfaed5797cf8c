"""One dashboard's request, and the life of its kernel. `serve` and JupyterHub share it."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable
from html import escape
from importlib.metadata import version
from typing import Any, ClassVar

from jupyter_core.utils import ensure_async
from tornado.web import authenticated
from voila.tornado.handler import TornadoVoilaHandler

from icmlviz.cli import notebooks, stills
from icmlviz.widgets.page import OWN_PLOTLY, asset, zipped_plotly

IDLE_SECONDS = 120
"""A kernel, busy or not, ends after this long with its page disconnected."""
GRACE_SECONDS = 10
"""The same, if no browser ever ran the page, or if the page said that it was leaving."""
THEMES = {b"light", b"dark", b"JupyterLab Light", b"JupyterLab Dark"}
PREVIEW = "<!doctype html><title>icmlviz</title>An interactive lesson. Open it in a browser."
PLOTLY = f"plotly-{version('plotly')}.js"
"""It is served among the notebooks, so that it needs no route of its own on a hub."""
_CELLS, _CELL = '<div id="rendered_cells"', '<div cell-index="'
_ICON_FONTS = re.compile(r'<link rel="stylesheet" href="https://[^"]*awesome[^>]*>')


class UnknownVoila(RuntimeError):
    def __init__(self, what: str) -> None:
        super().__init__(f"icmlviz does not know this version of Voila, which {what}.")


class _Starting:
    """A kernel manager that leaves starting to us. Voila's handler keeps its kernel to itself."""

    def __init__(self, manager: Any, start: Callable[..., Awaitable[str]]) -> None:
        self._manager, self.start_kernel = manager, start

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)


class Page(TornadoVoilaHandler):
    """Voila's page with our scripts, no outside request, and a kernel that ends with it."""

    live: ClassVar[dict[str, "Page"]] = {}
    """The pages that have a kernel or are about to, by the key that their script sends back."""
    _watch: asyncio.Task[None] | None = None
    page_config_hook: Any
    _sending = True
    _aborted = _shown = False

    @property
    def kernel_manager(self) -> Any:
        return _Starting(super().kernel_manager, self._start_kernel)

    @property
    def kernel_source(self) -> Any:
        return super().kernel_manager

    def send_plotly(self) -> None:
        """From here the browser can cache it, and compile it while the cells run."""
        self.set_header("Content-Type", "text/javascript; charset=utf-8")
        self.set_header("Content-Encoding", "gzip")
        self.set_header("Cache-Control", "private, max-age=31536000, immutable")
        self.write(zipped_plotly())

    async def notebook_at(self, path: str) -> Any:
        return (await ensure_async(self.contents_manager.get(path, type="notebook")))["content"]

    async def send_page(self, path: str, notebook: Any) -> None:
        if "text/html" not in self.request.headers.get("Accept", ""):  # a link preview, a monitor
            self.set_header("Cache-Control", "no-store")
            return self.write(PREVIEW)
        self._keep_to_what_renders(plain=notebooks.is_as_shipped(path, notebook))
        if only := self.get_argument("only", ""):  # one explorer, for a slide on some other site
            self.set_header("Content-Security-Policy", "frame-ancestors * file:")
        self.key = secrets.token_hex(16)
        self.live[self.key] = self
        try:
            cover = "" if only else stills.cover(notebook)
            pieces = {"<head>": self._head(), _CELLS: cover + _CELLS}
            if notebook.cells:  # Voila's script loads while the cells run, and not after them
                app = f'<script src="{self.base_url}voila/static/voila.js"></script>'
                pieces |= {app: "", _CELL: app + _CELL}
            async for html in self.get_generator(path=path):
                if self._aborted:
                    return
                for mark in [mark for mark in pieces if mark in html]:
                    html = html.replace(mark, pieces.pop(mark), 1)
                self.write(_ICON_FONTS.sub("", html))
                self.flush()
        finally:
            self._sending = False
            if not self._watch:
                del self.live[self.key]
        if pieces or not self._watch:
            raise UnknownVoila("renders its pages, or starts their kernels, in another way")

    def _keep_to_what_renders(self, *, plain: bool) -> None:
        """Voila never ends a page whose template or theme is missing, or whose MathJax is."""
        arguments, hosts_hook = self.request.arguments, self.page_config_hook
        arguments["template"] = [b"lab"]
        arguments["theme"] = [name for name in arguments.get("theme", ()) if name in THEMES]

        def with_bundled_mathjax(config: dict[str, Any], **context: Any) -> dict[str, Any]:
            config = hosts_hook(config, **context) if hosts_hook else config
            if plain:  # it shows no bare plotly figure, so it needs no second plotly.js
                config["federated_extensions"] = [
                    one for one in config["federated_extensions"] if "plotly" not in one["name"]
                ]
            return config | {"fullMathjaxUrl": None, "mathjaxConfig": None}

        self.page_config_hook = with_bundled_mathjax

    def _head(self) -> str:
        # Reading the token also sets the cookie with which Voila ends a closing page's kernel.
        data = f'data-key="{self.key}" data-xsrf="{escape(self.xsrf_token.decode())}"'
        data += f' data-plotly="{escape(self.base_url)}voila/render/{PLOTLY}"'
        parts = ("lifeline", "theme", "maths", "loading")
        script = "".join(asset(f"{name}.js", "cli") for name in parts)
        style = f"<style>{asset('page.css', 'cli')}</style>"
        return f'<head><meta charset="utf-8"><script {data}>(() => {{{script}}})()</script>{style}'

    @authenticated
    def post(self, path: str) -> None:
        """A page's word that a browser is showing it, or has left it."""
        if page := self.live.get(self.get_argument("key")):
            page._shown = self.get_argument("shown") == "true"
        self.set_status(204)

    def on_connection_close(self) -> None:
        self._aborted, self._sending = True, False
        super().on_connection_close()

    async def _start_kernel(self, env: dict[str, str], **options: Any) -> str:
        env = env | {OWN_PLOTLY: "1"}
        kernel: str = await ensure_async(self.kernel_source.start_kernel(env=env, **options))
        self._watch = asyncio.create_task(self._end_when_deserted(kernel))
        return kernel

    async def _end_when_deserted(self, kernel: str) -> None:
        # Jupyter's own culler counts from the last output, which a running experiment renews.
        manager, alone = super().kernel_manager, 0
        try:
            while kernel in manager:
                connected = manager.kernel_model(kernel)["connections"]
                alone = 0 if connected or self._sending else alone + 1
                if alone > (IDLE_SECONDS if self._shown and not self._aborted else GRACE_SECONDS):
                    await ensure_async(manager.shutdown_kernel(kernel, now=True))
                await asyncio.sleep(1)
        finally:
            del self.live[self.key]
