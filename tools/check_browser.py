"""Open every page of the built site in Chromium, on a desk and on a phone, and fail on a fault."""

import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from check_site import SITE
from playwright.sync_api import Error, expect, sync_playwright
from write_reference import file_of, public_names

DESK, PHONE = 1280, 390
BROWSERS = "chromium", "chromium-browser", "google-chrome"

FAULTS_OF_LAYOUT = """async (onDesk) => {
  const main = document.querySelector("main"), faults = [];
  const all = (selector) => [...main.querySelectorAll(selector)];
  const start = (element) => JSON.stringify(element.innerText.replace(/\\s+/g, " ").slice(0, 50));
  await Promise.all(all("img").map((picture) => picture.decode()));
  const width = document.documentElement.scrollWidth;
  if (width > innerWidth) faults.push(`the page is ${width} px wide`);
  for (const picture of all("img")) if (!picture.alt) faults.push("a picture has no alt text");
  for (const printed of all(".cell-output pre code"))
    if (getComputedStyle(printed).whiteSpace !== "pre") faults.push("printed text may wrap");
  if (!onDesk) return faults;
  for (const table of all("table"))
    if (table.offsetWidth > main.offsetWidth + 1)
      faults.push(`a table is ${table.offsetWidth} px wide: ${start(table)}`);
  for (const code of all("div.sourceCode, div.sourceCode pre"))
    if (code.scrollWidth > code.clientWidth + 1) faults.push(`code is cut: ${start(code)}`);
  return faults;
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def layout_faults(page, width):
    errors = []
    page.on("pageerror", lambda error: errors.append(f"a script failed: {error.message}"))
    for path in sorted(SITE.rglob("*.html")):
        name = path.relative_to(SITE).as_posix()
        page.goto(name)
        faults = page.evaluate(FAULTS_OF_LAYOUT, width == DESK)
        yield from (f"{name}: {fault}" for fault in faults + errors)
        errors.clear()


def search_faults(page):
    page.goto("index.html")
    page.keyboard.press("/")
    first = page.locator(".aa-Item a").first
    for name in public_names():
        page.locator(".aa-Input").fill(name)
        try:
            expect(first.locator(".search-result-title")).to_have_text(name)
            found = urlsplit(first.get_attribute("href")).path
            assert found.endswith(f"reference/{file_of(name)}.html")
        except (AssertionError, Error):
            yield f"the first result for {name} is not its entry"


def keyboard_faults(page):
    page.goto("methods.html")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    if page.evaluate("document.activeElement.tagName") != "MAIN":
        yield "the first stop of Tab does not skip to the content"
    page.goto("index.html")
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.sidebar-item-toggle')"):
            page.keyboard.press("Enter")
            break
    if not page.locator("#quarto-sidebar a[href*='guides/']").first.is_visible():
        yield "the keyboard does not open a section of the sidebar"


def menu_faults(page):
    page.goto("index.html")
    page.locator(".quarto-btn-toggle").click()
    menu = page.locator("#quarto-sidebar.show")
    menu.evaluate("m => m.querySelectorAll('.collapse').forEach(s => s.classList.add('show'))")
    if (width := menu.evaluate("menu => menu.scrollWidth")) > PHONE:
        yield f"the menu is {width} px wide"


def faults_at(browser, address, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, base_url=address)
    yield from keyboard_faults(page) if width == DESK else menu_faults(page)
    yield from search_faults(page)
    yield from layout_faults(page, width)


def main():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        sys.exit(f"The site is built. To check it, put one of {', '.join(BROWSERS)} on the PATH.")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        faults = [
            f"At {width} px, {fault}"
            for width in (DESK, PHONE)
            for fault in faults_at(browser, address, width)
        ]
    if faults:
        sys.exit("\n".join(faults))
    print(f"Every page fits at {DESK} and {PHONE} px, and search finds each public name first.")


if __name__ == "__main__":
    main()
