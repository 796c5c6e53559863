"""The README and docs/: their links lead somewhere, and what their commands name exists."""

import importlib.util
import re
import shlex
import tomllib
from urllib.parse import unquote

import pytest

from tests.support.command import REPOSITORY
from tests.support.pages import BENCHMARK, FENCE, INSTALL, PAGES, named


def test_the_install_commands_name_this_project():
    """tests/shipped/test_install.py really installs it. Its bare name is not published."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = "|".join(project["optional-dependencies"])
    for line in named(INSTALL):
        for target in (word for word in shlex.split(line, comments=True) if word[0] != "-"):
            if "gpudoctor" in target or target[0] == ".":
                assert re.fullmatch(rf"(\.|\./gpudoctor)(\[({extras})\])?|git\+\S+", target), line


def test_the_benchmarks_that_are_named_exist():
    for module in named(BENCHMARK):
        assert importlib.util.find_spec(module), module


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings}


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"""(?:\]\(|(?:src|href)=")([^)"\s]+)""", text):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not re.match(r"\w+:", link) and (
            not target.exists() or (anchor and anchor not in anchors(target))
        ):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert not list(broken_links(page))


def test_a_broken_link_would_be_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# `A` b\n[1](#a-b) [2](page.md#c) [3](gone.md) [4](https://example.org)")
    assert list(broken_links(page)) == ["page.md#c", "gone.md"]


def test_the_index_leads_to_every_page():
    index = REPOSITORY / "docs" / "README.md"
    links = set(re.findall(r"\]\(([\w-]+\.md)", prose(index)))
    assert {page.name for page in PAGES} - links == {index.name}
