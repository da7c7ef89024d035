"""The console in the system's Chromium. A visit fails if a page broke its security policy or logged an error."""

import csv
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, ViewportSize, expect, sync_playwright

from .server import Login, Server
from .wait import wait_for

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
PATIENCE_MS = 30_000
PHONE: ViewportSize = {"width": 375, "height": 700}
ROOT, ANA = Login("root", "root-secret"), Login("ana", "ana-secret")
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (it) => console.error(`violated ${it.violatedDirective}: ${it.sample}`));
"""


@dataclass
class Console:
    page: Page
    origin: str
    problems: list[str] = field(default_factory=list)
    # Chromium logs each failed request as an error. A test adds the statuses, or names of network errors, it causes.
    expected_failures: set[int | str] = field(default_factory=set)

    @property
    def main(self) -> Locator:
        return self.page.get_by_role("main")

    @property
    def dialog(self) -> Locator:
        return self.page.get_by_role("dialog")

    def open(self, route: str = "") -> None:
        """Goes to `#/route`, and waits until all of it has loaded."""
        before = self.page.query_selector("main h1") if self.page.url != f"{self.origin}/#/{route}" else None
        self.page.goto(f"{self.origin}/#/{route}")
        if before:
            before.wait_for_element_state("hidden")
        self.settle()

    def settle(self) -> None:
        expect(self.main.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.locator(".loading, [aria-busy]")).to_have_count(0)

    def refresh(self) -> None:
        """As on coming back to the tab, which spares the wait for its timers."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def refresh_until(self, shown: Locator) -> None:
        def probe() -> bool:
            self.refresh()
            self.page.wait_for_timeout(250)
            return shown.count() > 0

        wait_for(str(shown), probe)

    def log_in(self, login: Login) -> None:
        """On the login page."""
        self.page.get_by_label("User", exact=True).first.fill(login.user)
        self.page.get_by_label("Password").fill(login.password)
        self.page.keyboard.press("Enter")

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, table: str, text: str) -> Locator:
        return self.page.get_by_role("table", name=table, exact=True).get_by_role("row").filter(has_text=text)

    def press(self, button: str, within: Locator | None = None) -> None:
        (within or self.main).get_by_role("button", name=button, exact=True).click()

    def confirm(self, button: str) -> None:
        """Presses a button of the dialog, which must then leave the page. It is hidden a moment before that."""
        self.press(button, self.dialog)
        expect(self.page.locator("dialog")).to_have_count(0)

    def run(self, sql: str) -> Locator:
        """In the SQL editor. Returns the card of the result."""
        self.page.get_by_role("textbox", name="SQL", exact=True).fill(sql)
        self.page.keyboard.press("Control+Enter")
        return self.card("Result")

    def export(self) -> list[list[str | float]]:
        """The rows of the page's CSV, in which a number is a field without quotes."""
        with self.page.expect_download() as download:
            self.press("Export CSV")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            return [list(row) for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)]

    def flaws(self) -> list[str]:
        """The page's errors, values that were not formatted, controls without a name, and width beyond the window."""
        unnamed = r"- (?:button|link|textbox|searchbox|combobox|checkbox|radio|table|img)(?::.*| \[.*)?$"
        excess = self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
        return [
            *self.main.get_by_role("alert").all_inner_texts(),
            *re.findall(r"\b(?:undefined|NaN|Invalid Date)\b|\[object", self.main.inner_text()),
            *re.findall(unnamed, self.main.aria_snapshot(), re.MULTILINE),
            *([f"{excess} pixels too wide"] if excess > 0 else []),
        ]

    def note_message(self, message: ConsoleMessage) -> None:
        failure = re.match(r"Failed to load resource: (?:.* status of (\d+)|net::(\w+))", message.text)
        is_expected = failure and (failure[2] or int(failure[1])) in self.expected_failures
        if message.type in ("error", "warning") and not is_expected:
            self.problems.append(f"{message.text} at {message.location['url']}")

    def note_request(self, url: str) -> None:
        if not url.removeprefix("blob:").startswith(f"{self.origin}/"):
            self.problems.append(f"a request to {url}")


@contextmanager
def chromium() -> Iterator[Browser]:
    """Playwright holds this thread's event loop meanwhile, so a fixture must not keep it beyond its module."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        raise RuntimeError(f"none of {', '.join(PROGRAMS)} is on the PATH: scripts/test says how to get one")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@contextmanager
def visit(browser: Browser, server: Server, login: Login | None = None) -> Iterator[Console]:
    """A browser profile of its own, with the cookie of `login`, and as yet no page."""
    with browser.new_context(viewport={"width": 1440, "height": 900}, timezone_id="UTC") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(REPORT_VIOLATIONS)
        console = Console(context.new_page(), f"http://127.0.0.1:{server.ports['http']}")
        console.page.on("console", console.note_message)
        console.page.on("pageerror", lambda error: console.problems.append(str(error.stack)))
        context.on("request", lambda request: console.note_request(request.url))
        if login:
            credentials = {"user": login.user, "password": login.password}
            answer = context.request.post(f"{console.origin}/api/v1/session", data=credentials)
            if not answer.ok:
                raise RuntimeError(f"{login.user} could not log in: {answer.text()}")
        yield console
        if console.problems:
            raise AssertionError("\n".join(console.problems))


def console_fixtures() -> tuple[object, object]:
    """For `browser, console = console_fixtures()` in a module. `console` is `ROOT`'s visit to the module's `server`."""

    @pytest.fixture(scope="module")
    def browser() -> Iterator[Browser]:
        with chromium() as browser:
            yield browser

    @pytest.fixture
    def console(browser: Browser, server: Server) -> Iterator[Console]:
        with visit(browser, server, ROOT) as console:
            yield console

    return browser, console
