"""The web page's live view, in a browser."""

import re

import pytest
from browser import PHONE, button, entries, new_tab, submit
from playwright.sync_api import expect
from serving import GLM52, generate, random_prompt, serve

POOL_TOKENS = 65536

# The least contrast, as WCAG defines it, of any visible text with what lies behind it.
LEAST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && node.firstChild?.data?.trim())
    .map((node) => luminance(getComputedStyle(node).color) / luminance(behind(node)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def server():
    flags = ["--threads", "1", "--kv-cache-tokens", str(POOL_TOKENS), "--speculative", "ngram"]
    with serve(GLM52, *flags, "--served-model-name", "<i>tiny</i>") as server:
        yield server


@pytest.fixture
def page(chromium, server):
    with new_tab(chromium, server.url) as page:
        page.clock.install()
        yield page


def poll(page):
    """Skips the wait for the next reading."""
    page.clock.run_for(1000)


def test_follows_a_real_server(page, server):
    page.goto("/")
    expect(page.locator("#model")).to_have_text("<i>tiny</i>")
    expect(page.locator("#pool-free")).to_have_text("100%")
    expect(page.locator("#pool-size")).to_have_text("Room for 65,536 tokens, 128 to a cell")

    generate(server, random_prompt(1, 20) * 40, 50, logit_bias={"5": 100})
    with server.open_stream(random_prompt(2, 700), 60_000):
        poll(page)
        expect(page.locator("#running")).to_have_text("1")
        expect(page.locator("#speed")).to_have_text(re.compile("[1-9]"))
        expect(page.locator("#pool-held")).to_have_text(re.compile("[1-9]"))
        expect(page.locator("#pool-idle")).to_have_text("1%")
    expect(page.locator("#acceptance")).to_have_text(re.compile("[1-9].*%"))
    expect(page.locator("#heat-reading")).to_contain_text("The busiest is expert")

    log = server.log.read_text()
    assert "POST /v1/completions" in log
    assert "GET " not in log


def test_shows_the_experts_that_come_from_a_disk(page):
    page.goto("/")
    expect(page.locator("#running")).to_have_text(re.compile(r"\d"))
    expect(page.locator("#expert-cache-card")).to_be_hidden()

    counts = {"hits": 30, "misses": 10, "read_bytes": 5_000_000}
    page.route(
        "**/status",
        lambda route: route.fulfill(json=route.fetch().json() | {"expert_cache": counts}),
    )
    poll(page)
    expect(page.locator("#expert-hits")).to_have_text("75%")
    expect(page.locator("#expert-reads")).to_have_text("5 MB from the disk in all")


def test_rests_while_it_is_hidden(page):
    page.add_init_script("""
      const original = window.fetch;
      window.requests = 0;
      window.fetch = (...all) => (window.requests++, original(...all));
    """)

    def is_polling():
        before = page.evaluate("requests")
        page.clock.run_for(30_000)
        return page.evaluate("requests") > before

    def set_hidden(hidden):
        page.evaluate(
            """value => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    page.goto("/")
    expect(page.locator("#running")).to_have_text(re.compile(r"\d"))
    set_hidden(True)
    assert not is_polling()
    set_hidden(False)
    assert is_polling()

    page.route("**/status", lambda route: route.fulfill(json={"model": "last reading"}))
    set_hidden(True)
    button(page, "Chat").click()
    set_hidden(False)
    expect(page.locator("#model")).to_have_text("last reading")
    assert not is_polling()


def test_shows_loading_and_recovers_from_a_lost_server(page):
    loading = {"status": "loading", "phase": "loading weights", "progress": 0.42}
    page.route("**/health", lambda route: route.fulfill(status=503, json=loading))
    page.goto("/")
    banner = page.locator("#server-state")
    expect(banner).to_contain_text(re.compile(r"loading weights\s+42%"))
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.42)

    page.route("**/health", lambda route: route.abort())
    poll(page)
    expect(banner).to_contain_text("the server cannot be reached")
    page.unroute("**/health")
    poll(page)
    expect(banner).to_be_hidden()


def test_the_heat_map_of_a_giant_model_can_be_read_by_keyboard(page):
    tokens = [[100] * 256 for _ in range(78)]
    tokens[10][1:5] = [0, 0, 400, 0]
    load = {"layers": list(range(3, 81)), "tokens": tokens}
    page.route("**/status/experts", lambda route: route.fulfill(json=load))
    page.goto("/")
    reading = page.locator("#heat-reading")
    expect(reading).to_have_text(
        "78 layers down, 256 experts across. The busiest is expert 3 of layer 13, at 4.0×."
    )
    read_pixels = "map => [...map.getContext('2d').getImageData(2, 10, 4, 1).data]"
    opacity = page.locator("#heat-map").evaluate(read_pixels)[3::4]
    assert opacity[0] == opacity[2] < opacity[3] < opacity[1]

    for key in ["ArrowDown", "Shift+ArrowDown", "ArrowRight"]:
        page.locator("#heat").press(key)
    expect(reading).to_have_text("Layer 13, expert 1: 0 tokens, 0.0× an even share.")
    page.get_by_label("Sort").check()
    for key in ["ArrowDown", "Shift+ArrowDown"]:
        page.locator("#heat").press(key)
    expect(reading).to_have_text("Layer 13, expert 3: 400 tokens, 4.0× an even share.")
    button(page, "Count from now").click()
    expect(reading).to_contain_text("No tokens yet.")


def test_is_legible_and_labelled_in_light_and_dark_and_on_a_phone(page):
    page.goto("/")
    expect(page.locator("#running")).to_have_text(re.compile(r"\d"))
    grounds = set()
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2
    tree = page.locator("body").aria_snapshot()
    assert 'textbox "Message"' in tree
    assert not re.search(r"- (button|textbox|checkbox|img|region|application)(?! \")", tree)

    page.set_viewport_size(PHONE)
    expect(page.locator("#live")).to_be_hidden()
    button(page, "Live").click()
    expect(page.locator("#chat")).to_be_hidden()
    for part in ["html", "#live"]:
        assert page.locator(part).evaluate("node => node.scrollWidth <= node.clientWidth")


def test_shows_a_long_prefill_in_the_reply_and_in_the_live_view(page):
    page.goto("/")
    progress = re.compile(r"Prefill: [\d,]+ of [\d,]+ tokens, about \d+ (s|min) left")
    submit(page, "~ " * 25_000)
    expect(entries(page, "Model")).to_contain_text(progress)
    poll(page)
    expect(page.locator("#prefill")).to_have_text(progress)
    button(page, "Stop").click()
