"""The web page's Markdown renderer, called in a browser."""

import random

import pytest
from browser import new_tab

# Gives the HTML after each piece and at the end, without attributes that only style or guard.
RENDER = """async (pieces) => {
  const { MarkdownStream } = await import("./web/markdown.js");
  const root = document.createElement("div");
  const html = () => root.innerHTML
    .replace(/<div class="caption">.*?<\\/div>/g, "")
    .replace(/ (title|target|rel|tabindex)="[^"]*"| class="(line|left|code|table)"/g, "");
  const stream = new MarkdownStream(root);
  const steps = pieces.map((piece) => (stream.write(piece), html()));
  stream.end();
  return [...steps, html()];
}"""

# Gives how many characters were put on the page along the way, and how deep its nodes lie.
MEASURE = """async ([text, pieceSize]) => {
  const { MarkdownStream } = await import("./web/markdown.js");
  const root = document.createElement("div");
  const observer = new MutationObserver(() => {});
  observer.observe(root, { childList: true, subtree: true });
  const stream = new MarkdownStream(root);
  let written = 0;
  for (let start = 0; start < text.length; start += pieceSize) {
    stream.write(text.slice(start, start + pieceSize));
    for (const { addedNodes } of observer.takeRecords()) {
      for (const node of addedNodes) written += node.textContent.length;
    }
  }
  stream.end();
  const depth = (node) => 1 + [...node.children].reduce((most, c) => Math.max(most, depth(c)), 0);
  return { written, depth: depth(root) };
}"""

INLINE = {
    "*a* __b__ ***c*** ~~d~~": "<em>a</em> <strong>b</strong> "
    "<em><strong>c</strong></em> <del>d</del>",
    "**a *b* c**": "<strong>a <em>b</em> c</strong>",
    "snake_case_name, 2 * 3 * 4, ~5, **open": "snake_case_name, 2 * 3 * 4, ~5, **open",
    r"\*a\* C:\dir": r"*a* C:\dir",
    "`*a*` `` ` `` `b": "<code>*a*</code> <code>`</code> `b",
    "[a *b*](http://h.invalid/f_(x))": '<a href="http://h.invalid/f_(x)">a <em>b</em></a>',
    "(see http://h.invalid/a_b_c).": '(see <a href="http://h.invalid/a_b_c">'
    "http://h.invalid/a_b_c</a>).",
    "[http://a.invalid](http://b.invalid)": '<a href="http://b.invalid/">http://a.invalid</a>',
    "a[0](1) [b](vbscript:c) &amp; <b>": "a[0](1) [b](vbscript:c) &amp;amp; &lt;b&gt;",
}
BLOCKS = {
    "a\r\nb\n\nc": "<p><span>a</span><span>b</span></p><p><span>c</span></p>",
    "# a\n#b\n- - -": "<h3>a</h3><p><span>#b</span></p><hr>",
    "3. a\n  - b\n\n4. c\nd": '<ol start="3"><li><p><span>a</span></p>'
    "<ul><li><p><span>b</span></p></li></ul></li><li><p><span>c</span></p></li></ol>"
    "<p><span>d</span></p>",
    "> a\n> > b": "<blockquote><p><span>a</span></p>"
    "<blockquote><p><span>b</span></p></blockquote></blockquote>",
    "- ````\n  ```\n    *a*\n  ````": "<ul><li><div><pre><code>"
    "<span>```</span><span>  *a*</span></code></pre></div></li></ul>",
    "a\nb | c\n-|:-:\n`d\\|e` | f\ng": "<p><span>a</span></p><div><table>"
    '<thead><tr><th>b</th><th class="center">c</th></tr></thead>'
    '<tbody><tr><td><code>d|e</code></td><td class="center">f</td></tr></tbody>'
    "</table></div><p><span>g</span></p>",
}


@pytest.fixture(scope="module")
def page(chromium, glm):
    with new_tab(chromium, glm.url) as page:
        page.goto("/")
        yield page


def test_renders(page):
    cases = {text: f"<p><span>{html}</span></p>" for text, html in INLINE.items()} | BLOCKS
    assert {text: page.evaluate(RENDER, [text])[-1] for text in cases} == cases


def test_the_result_does_not_depend_on_how_the_text_arrives(page):
    parts = ["\n", "\n", "\n", " ", "  ", "a", "- ", "1. ", "> ", "# ", "```", "`", "*", "**"]
    parts += ["|", "a|b\n-|-", "---", "[", "](http://h.invalid)", "\\"]
    noise = ["".join(random.Random(seed).choices(parts, k=40)) for seed in range(30)]
    for text in [*INLINE, *BLOCKS, *noise]:
        steps = page.evaluate(RENDER, list(text))
        middle = len(text) // 2
        assert steps[middle] == page.evaluate(RENDER, [text[: middle + 1]])[0], text
        assert steps[-1] == page.evaluate(RENDER, [text])[-1], text

    long_line = "**a** " * 1000
    pieces = [long_line[start : start + 500] for start in range(0, len(long_line), 500)]
    steps = page.evaluate(RENDER, pieces)
    assert steps[-2].count("a</strong>") + steps[-2].count("**a**") == 1000
    assert steps[-1] == page.evaluate(RENDER, [long_line])[-1]


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "word "), ("", "a line\n"), ("```\n", "code\n"), ("a|b\n-|-\n", "1|2\n"), ("", "- a\n")],
)
def test_work_grows_in_proportion_to_the_text(page, start, unit):
    def written(size):
        return page.evaluate(MEASURE, [start + unit * (size // len(unit)), 64])["written"]

    assert written(20_000) <= 2.1 * written(10_000)


def test_nesting_is_bounded(page):
    openers = ["> ", "- ", "[", "*a ", "**a _b ", "[a](", "` ``"]
    for opener in openers:
        text = opener * 200 + "x" + " a* b_ c**](http://h.invalid)" * 200
        assert page.evaluate(MEASURE, [text, len(text)])["depth"] < 50, opener
