"""The console's addresses. A page polls its own address, and gets HTML only if its version has changed."""

import hashlib
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from fedsentry.console import downloads, live, overview
from fedsentry.console.alerts import MOST_A_FILE, AlertReader
from fedsentry.console.catalogue import MODEL, Catalogue, UnknownError
from fedsentry.console.guard import Guard
from fedsentry.console.selection import COLUMNS, PAGE_ROWS, Selection
from fedsentry.errors import FedsentryError
from fedsentry.report.blocks import Page, counted
from fedsentry.report.rendering import SCRIPTS, STYLE, encoded, standalone, templates
from fedsentry.report.run_page import report_page
from fedsentry.report.tail import stamp

_HERE = Path(__file__).parent
_STYLES = (STYLE, _HERE / "static" / "console.css")
_SCRIPTS = (*SCRIPTS, _HERE / "static" / "console.js")
_POLL = "X-Version"
Handler = Callable[[Request], Response]


def console_app(root: Path, token: str) -> ASGIApp:
    console = _Console(root)
    pages = {
        "/": console.runs,
        "/run": console.run,
        "/site": console.site,
        "/compare": console.compare,
        "/alerts": console.alerts,
        "/alerts.csv": console.alerts_csv,
        "/sites.csv": console.sites_csv,
        "/report.html": console.report,
        f"/{MODEL}": console.model,
    }
    routes = [
        *(Route(path, console.answering(handler)) for path, handler in pages.items()),
        Route("/stop", console.answering(console.stop), methods=["POST"]),
        *(Route(f"/static/{path.name}", _sending(path)) for path in (*_STYLES, *_SCRIPTS)),
    ]
    return Guard(Starlette(routes=routes), token)


def _sending(path: Path) -> Handler:
    return lambda _: FileResponse(path, headers={"Cache-Control": "private, max-age=86400"})


def _address(path: Path) -> str:
    """It changes with the file, so a browser may keep what it got."""
    return f"/static/{path.name}?v={zlib.crc32(path.read_bytes())}"


def _attachment(content: bytes, name: str, kind: str) -> Response:
    """`name` is always ours, so that nothing of a user's reaches a header."""
    return Response(
        content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=kind
    )


def _run_name(request: Request) -> str:
    return request.query_params.get("run", "")


class _Console:
    def __init__(self, root: Path) -> None:
        self.catalogue, self.alert_reader, self.turn = Catalogue(root), AlertReader(), threading.Lock()
        self.templates = templates(_HERE / "templates")
        self.templates.globals |= {
            "styles": [_address(path) for path in _STYLES],
            "scripts": [_address(path) for path in _SCRIPTS],
            "folder": self.catalogue.root.name,
            "live": live,
        }

    def answering(self, handler: Handler) -> Handler:
        def answer(request: Request) -> Response:
            with self.turn:
                try:
                    return handler(request)
                except (FedsentryError, OSError) as error:
                    page = Page("Nothing to show", warnings=[str(error)])
                    response = self._page(request, "page.html", page, lambda: {"page": page})
                    # An open page whose run was deleted shows that, and goes on polling.
                    if _POLL not in request.headers:
                        response.status_code = 404 if isinstance(error, UnknownError) else 500
                    return response

        return answer

    def runs(self, request: Request) -> Response:
        rows = overview.listed(self.catalogue)
        page = Page("Runs", f"{counted(len(rows), 'run')}, {sum(each.live for each in rows):,} running")
        return self._page(
            request, "runs.html", rows, lambda: {"page": page, "rows": rows, "header": overview.HEADER}
        )

    def run(self, request: Request) -> Response:
        name = _run_name(request)
        has_model = (self.catalogue.folder(name).path / MODEL).is_file()

        def content() -> dict[str, Any]:
            run = self.catalogue.run(name)
            return {"page": live.live_page(run, name), "run": run, "name": name, "has_model": has_model}

        return self._page(request, "run.html", self.catalogue.version(name), content)

    def site(self, request: Request) -> Response:
        name, site = _run_name(request), request.query_params.get("site", "")

        def content() -> dict[str, Any]:
            run = self.catalogue.run(name)
            if site not in run.sites:
                raise UnknownError(f"The run {run.name!r} has no site {site!r}.")
            return {"page": live.site_page(run, site), "back": live.link("run", run=name)}

        return self._page(request, "page.html", self.catalogue.version(name), content)

    def compare(self, request: Request) -> Response:
        names = request.query_params.getlist("run")

        def content() -> dict[str, Any]:
            return {"page": overview.side_by_side({name: self.catalogue.run(name) for name in names})}

        return self._page(request, "page.html", [self.catalogue.version(name) for name in names], content)

    def alerts(self, request: Request) -> Response:
        files, selection = self.catalogue.alert_files(), Selection.of(request.query_params)

        def content() -> dict[str, Any]:
            every = self.alert_reader.read(files)
            found = selection.apply(every)
            number, pages = selection.page_among(len(found))
            subtitle = f"{len(found):,} of {counted(len(every), 'alert')}, from {counted(len(files), 'file')}"
            cut = f". Only a file's newest {MOST_A_FILE:,} are kept" if len(every) >= MOST_A_FILE else ""
            return {
                "page": Page("Alerts", subtitle + cut),
                "alerts": found[(number - 1) * PAGE_ROWS : number * PAGE_ROWS],
                "labels": sorted({each.label for each in every} | {selection.label} - {""}),
                **{
                    "files": files,
                    "selection": selection,
                    "columns": COLUMNS,
                    "number": number,
                    "pages": pages,
                },
            }

        return self._page(request, "alerts.html", (selection, files, [*map(stamp, files.values())]), content)

    def alerts_csv(self, request: Request) -> Response:
        found = Selection.of(request.query_params).apply(self.alert_reader.read(self.catalogue.alert_files()))
        return _attachment(downloads.alerts_csv(found), "alerts.csv", "text/csv")

    def sites_csv(self, request: Request) -> Response:
        return _attachment(
            downloads.sites_csv(self.catalogue.run(_run_name(request))), "sites.csv", "text/csv"
        )

    def report(self, request: Request) -> Response:
        page = report_page(self.catalogue.run(_run_name(request)))
        return _attachment(standalone(page), "report.html", "text/html")

    def model(self, request: Request) -> Response:
        path = self.catalogue.folder(_run_name(request)).path / MODEL
        if not path.is_file():
            raise UnknownError("This run has no shared model. A run writes it when it ends or is stopped.")
        return _attachment(path.read_bytes(), MODEL, "application/octet-stream")

    def stop(self, request: Request) -> Response:
        if self.catalogue.status(name := _run_name(request)).live:
            self.catalogue.folder(name).ask_to_stop()
        return Response(status_code=204)

    def _page(
        self, request: Request, template: str, shown: object, content: Callable[[], dict[str, Any]]
    ) -> Response:
        """`shown` stands for everything that the page depends on."""
        version = hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]
        if request.headers.get(_POLL) == version:
            return Response(status_code=204)
        html = self.templates.get_template(template).render(content(), version=version, path=request.url.path)
        return HTMLResponse(encoded(html))
