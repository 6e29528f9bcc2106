"""Drives the web page in headless Chromium."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

PATIENCE_MS = 60_000  # only a hang takes this long
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 700}


@contextlib.contextmanager
def launch() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        flags = [loopback_only, "--no-proxy-server", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextlib.contextmanager
def new_tab(browser: Browser, url: str, **options: Any) -> Iterator[Page]:
    """A blank tab in a fresh profile. It fails if a script throws, or a request leaves `url`."""
    faults: list[object] = []
    settings: dict[str, Any] = {"viewport": DESKTOP, "base_url": url} | options
    with browser.new_context(**settings) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: faults.append(error.error))
        addresses: list[str] = []
        context.on("request", lambda request: addresses.append(request.url))
        yield context.new_page()
    assert faults == []
    assert [address for address in addresses if not address.startswith(f"{url}/")] == []


def message_box(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message")


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def entries(page: Page, author: str) -> Locator:
    """`author` is "You", "Model" or "Handoff"."""
    return page.get_by_role("article", name=author, exact=True)


def submit(page: Page, text: str) -> None:
    message_box(page).fill(text)
    message_box(page).press("Enter")


def say(page: Page, text: str) -> None:
    """Sends a message, and waits for the turn to end."""
    submit(page, text)
    expect(button(page, "Stop")).to_have_count(0)
