"""The built site: a miniature book with every type of content, and the real book in a browser."""

import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from scene_lib.book.tooling import build_book, build_html
from scene_lib.book.tooling.contents import Book
from scene_lib.runtime import settings
from scene_lib.runtime.errors import InputError

pytestmark = pytest.mark.slow

INDEX = """\
# %% [markdown]
# # Start
#
# See [the idea](gist.ipynb#the-idea), after [a paper](reference/bibliography.md "cite:oliva2001").

# %%
import os
print("start page, " + os.environ.get("WHEN", "live"))
"""
GIST = r"""# %% [markdown]
# # GIST
#
# ## The idea
#
# [Oliva and Torralba, 2001](https://example.org/paper "cite:oliva2001") pool $|I * g_k|$:
#
# $$
# v = a_1 + a_2 + a_3 + a_4 + a_5 + a_6 + a_7 + a_8 + a_9 + b_1 + b_2 + b_3 + b_4 + \sum_k |I * g_k|
# $$

# %% tags=["parameters"]
budget = "quick"

# %% caption="Energy *rises* with $k$." alt="A rising line."
import matplotlib.pyplot as plt
from scene_lib.checked import Measured, format_table, say

plt.figure(figsize=(8, 2))
plt.plot([0, 1])
plt.show()
say(f"Run at the {budget} budget, as in [their paper](https://example.org/paper \"cite:oliva2001\").")

# %%
format_table([f"Column_{n}" for n in range(9)], [[Measured("accuracy", 0.75, 0.01, "rooms")] * 9])

# %% tags=["benchmark-photos"] alt="Kitchens."
print("local", "photographs")

# %% [markdown]
# 1. Why pool?
#
#    <details><summary>Solution</summary>
#
#    For **invariance**, as $k \to \infty$.
#
#    </details>
"""


def read_sources(root):
    files = (file for file in root.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if not file.is_relative_to(root / "_build")}


@pytest.fixture(scope="module")
def book(mini_book):
    book = mini_book(index=INDEX, gist=GIST)
    book.refresh(WHEN="stored")
    return book


@pytest.fixture(scope="module")
def built_site(book):
    """The HTML directory after one chapter is rerun, and the contents of the source files before that build."""
    before = read_sources(book.root)
    return build_book(book.root, ["gist"], {"budget": "full"}), before


@pytest.fixture(scope="module")
def chapter(built_site):
    return (built_site[0] / "book/gist.html").read_text(encoding="utf-8")


def test_build_runs_only_selected_chapter_with_parameter(built_site, chapter):
    assert "Run at the full budget" in chapter
    assert "local photographs" in chapter
    assert "start page, stored" in (built_site[0] / "book/index.html").read_text(encoding="utf-8")


def test_build_leaves_sources_unchanged(book, built_site):
    assert read_sources(book.root) == built_site[1]


def test_parameter_of_an_unselected_chapter_is_rejected(book):
    with pytest.raises(InputError, match="No selected chapter has the parameter 'budget'"):
        build_book(book.root, ["index"], {"budget": "full"})


def test_links_lead_to_chapters_and_bibliography_entries(built_site, chapter):
    start_page = (built_site[0] / "book/index.html").read_text(encoding="utf-8")
    assert 'href="gist.html#the-idea"' in start_page
    entry_pattern = r'href="reference/bibliography.html#(\w+)" title="Aude Oliva'
    (anchor,) = re.findall(entry_pattern, start_page)
    assert re.findall(entry_pattern, chapter) == [anchor, anchor]
    assert f'id="{anchor}"' in (built_site[0] / "book/reference/bibliography.html").read_text(encoding="utf-8")


def test_build_renders_figures_tables_and_solutions(chapter):
    assert 'alt="A rising line."' in chapter
    assert chapter.count("Energy <em>rises</em>") == 1
    assert "<td><p>75.0%</p></td>" in chapter
    assert re.search(r"(?s)<details>.*<strong>invariance</strong>.*</details>", chapter)
    assert "find_spec" not in chapter


def test_warnings_fail_the_build(mini_book):
    book = mini_book(
        index='# %% [markdown]\n# # Start\n#\n# [Lost](lost.ipynb), [Who](https://example.org "cite:who")\n\n'
        '# %%\ndisplay({"image/svg+xml": "<svg/>"}, raw=True)\n'
    )
    with pytest.raises(InputError) as error:
        build_book(book.root)
    for cause in ("lost.ipynb", "no entry 'who'", "no alt text"):
        assert cause in str(error.value)


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


FIND_FAULTS_SCRIPT = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const page = document.documentElement;
  const scrolls = (e) => e.matches(".bd-article *") &&
    (/auto|scroll/.test(getComputedStyle(e).overflowX) && e.getBoundingClientRect().right <= page.clientWidth
      || scrolls(e.parentElement));
  const cut = (e) => e.getBoundingClientRect().right > page.clientWidth + 1 && !scrolls(e);
  const searchBoxes = all(".search-button-field").filter((e) => e.offsetWidth).length;
  return [
    ...all(".math").filter((e) => !e.querySelector("mjx-container")).map((e) => `raw: ${e.textContent}`),
    ...all("mjx-merror, mjx-mtext[style*=red]").map((e) => `bad TeX: ${e.closest(".math").textContent}`),
    ...all("img[src]").filter((e) => !e.naturalWidth).map((e) => `broken image: ${e.src}`),
    ...all(".bd-article :is(table, mjx-math, img)").filter(cut).map((e) => `cut off: ${e.tagName}`),
    ...(page.scrollWidth > page.clientWidth ? ["the page scrolls sideways"] : []),
    ...(searchBoxes > 1 ? ["two search boxes"] : []),
  ];
}"""


def inspect_pages(browser, book, html):
    """Open every page offline at desktop and phone widths, and return the faults and the equation count."""
    faults, equation_count = [], 0
    tab = browser.new_page(offline=True)
    tab.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or faults.append(f"requested {request.url}"),
    )
    repository, branch = settings.REPOSITORY.removeprefix("https://github.com/"), settings.BRANCH
    for page in book.pages:
        tab.goto((html / f"{page}.html").as_uri())
        tab.evaluate("() => window.MathJax?.startup?.promise")
        tab.evaluate("() => document.querySelectorAll('.bd-article details').forEach((e) => e.open = true)")
        equation_count += tab.locator("mjx-container").count()
        for width in (1400, 375):
            tab.set_viewport_size({"width": width, "height": 900})
            # The sidebars slide when the width changes.
            tab.evaluate("() => document.getAnimations().forEach((animation) => animation.cancel())")
            faults += [f"{page} at {width}: {fault}" for fault in tab.evaluate(FIND_FAULTS_SCRIPT)]
        if (book.root / f"{page}.py").exists():
            launch_urls = (
                f"https://colab.research.google.com/github/{repository}/blob/{branch}/{page}.ipynb",
                f"https://mybinder.org/v2/gh/{repository}/{branch}?urlpath=lab/tree/{page}.ipynb",
            )
            faults += [f"no button for {url}" for url in launch_urls if not tab.locator(f'a[href="{url}"]').count()]
    tab.close()
    return faults, equation_count


def test_miniature_book_has_no_rendering_faults(browser, book, built_site):
    assert inspect_pages(browser, Book(book.root), built_site[0]) == ([], 4)


def test_a_tagged_table_sorts_and_filters(browser, mini_book):
    rows = [["b", "x", "1,200"], ["c", "y", ""], ["a", "x", "-3.5 (-4 to 2)"], ["d", "y", "90†"]]
    cell = f"from scene_lib.checked import format_table\nformat_table(['Method', 'Family', 'Size'], {rows})"
    book = mini_book(index=f'# %% [markdown]\n# # Start\n\n# %% tags=["sortable"]\n{cell}\n')
    tab = browser.new_page(offline=True)
    tab.goto((build_book(book.root) / "book/index.html").as_uri())

    def click_and_read_rows(name):
        tab.get_by_role("button", name=name).click()
        return "".join(tab.locator("tbody tr:visible td:first-child").all_inner_texts())

    assert [click_and_read_rows(name) for name in ("Size", "Size", "Method")] == ["bdac", "adbc", "abcd"]
    tab.get_by_label("Family").select_option("y")
    assert click_and_read_rows("Method") == "dc"
    tab.close()


def test_inspect_pages_detects_rendering_faults(browser, mini_book):
    book = mini_book(
        index='# %% [markdown]\n# # Start\n#\n# $\\nope$ <img src="lost.png">\n#\n# <div style="width: 900px">a</div>\n'
    )
    faults, _ = inspect_pages(browser, Book(book.root), build_book(book.root))
    for fault in ("bad TeX", "broken image", "at 375: the page scrolls sideways"):
        assert fault in "\n".join(faults)


def test_committed_book_has_no_rendering_faults(browser, checkout, tmp_path):
    # A copy, so that the reader's own `_build` survives the tests.
    Book(checkout).copy_to(tmp_path)
    faults, equation_count = inspect_pages(browser, Book(tmp_path), build_html(tmp_path))
    assert faults == []
    assert equation_count
