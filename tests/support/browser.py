"""A real Chromium and a real Firefox."""

import shutil
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import pytest
from playwright.sync_api import expect, sync_playwright

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
PATIENCE_MS = 60_000
DESKTOP = {"width": 1280, "height": 860}

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def launched():
    """Gives a browser's one tab. Playwright holds this thread's event loop, so it must not outlive the module."""
    with ExitStack() as stack:
        playwright = stack.enter_context(sync_playwright())

        @cache
        def launch(name):
            path = next(filter(None, map(shutil.which, PROGRAMS[name])), None) or pytest.skip(f"needs {name} on PATH")
            channel = "moz-firefox" if name == "firefox" else None  # Mozilla's own build, and not Playwright's.
            page = stack.enter_context(playwright[name].launch(executable_path=path, channel=channel)).new_page()
            page.set_default_timeout(PATIENCE_MS)
            return page

        yield launch


@pytest.fixture(params=PROGRAMS)
def opened(launched, request):
    """`with opened(address) as page`, once in each browser."""
    return partial(watched_page, launched(request.param))


def in_each_browser(launched, address, check, browsers=PROGRAMS):
    """For a page that takes long to make."""
    for name in browsers:
        with watched_page(launched(name), address) as page:
            check(page)


@contextmanager
def watched_page(page, address, *, allowed_error=None, viewport=DESKTOP):
    """A page that, by the end, must have logged no error and asked for nothing from anywhere else."""
    errors, requests = [], []
    listeners = {
        "console": lambda message: message.type == "error" and errors.append(f"{message.text} {message.location}"),
        "pageerror": lambda error: errors.append(f"{error.message} {error.stack}"),
        "request": lambda request: requests.append(request.url),
    }
    if page.viewport_size != viewport:
        page.set_viewport_size(viewport)
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        page.goto(address)
        yield page
        assert [url for url in requests if not url.startswith((address.partition("#")[0], "data:"))] == []
        assert [error for error in errors if not (allowed_error and allowed_error in error)] == []
    finally:
        print(*errors, sep="\n", end="")
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        page.goto("about:blank")


def view(page, title):
    """Opens a view from the menu, and returns it once it is drawn."""
    page.get_by_role("navigation").get_by_role("button", name=title, exact=True).click()
    return settled(page, title.lower())


def settled(page, view_id=None):
    main = page.locator(f"main[data-view{f'={view_id}' if view_id else ''}]:not([aria-busy])")
    main.wait_for()
    expect(main.locator("[aria-busy], .timeline canvas:not([data-drawn])")).to_have_count(0)
    return main


def choose(page, label, option):
    page.get_by_label(label, exact=True).select_option(option)
    return settled(page)


def card(scope, title):
    return scope.get_by_role("region", name=title, exact=True)


def cells(scope):
    """A table's rows, as texts by heading."""
    return scope.locator("table").first.evaluate(
        """table => [...table.tBodies[0].rows].map((row) => Object.fromEntries(
            [...row.cells].map((cell, index) => [table.rows[0].cells[index].textContent, cell.textContent])))"""
    )


def painted(chart, colour):
    """For each column of a chart's pixels, how many have about this colour, and the row of the first."""
    return chart.locator("canvas").evaluate(
        """(canvas, wanted) => {
            const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const columns = Array.from({ length: width }, () => []);
            for (let at = 0; at < data.length; at += 4) {
                const isIt = data[at + 3] > 128 && wanted.every((value, part) => Math.abs(data[at + part] - value) < 8);
                if (isIt) columns[(at / 4) % width].push(Math.floor(at / 4 / width));
            }
            return columns.map((rows) => [rows.length, rows[0] ?? null]);
        }""",
        list(bytes.fromhex(colour[1:])),
    )
