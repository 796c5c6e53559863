"""The output that the README and docs/ show is what today's code prints."""

import re
from xml.etree import ElementTree

from scripts import pictures


def shown(path, text):
    """A picture's words, since the shapes around them differ with rich's release."""
    if path.suffix != ".svg":
        return text
    texts = ElementTree.fromstring(text).iter("{http://www.w3.org/2000/svg}text")
    return " ".join(text.text or "" for text in texts).split()


def test_no_picture_is_stale():
    stale = [
        path.name
        for path, fresh in pictures.files()
        if shown(path, fresh) != shown(path, path.read_text("utf-8"))
    ]
    assert not stale, "run: python -m scripts.pictures"


def test_the_first_picture_has_a_cause_and_a_tried_fix():
    first = re.search(r"!\[.*\]\((.*)\)", (pictures.ROOT / "README.md").read_text("utf-8"))[1]
    path = pictures.ROOT / first
    words = shown(path, path.read_text("utf-8"))
    assert {"--", "train.py", "[cuda-compat-shadows-driver]", "Tried:"} <= set(words)


def test_no_picture_fetches_anything():
    for path in pictures.DOCS.glob("*.svg"):
        links = re.findall(r"https?://[^\s\"]+", path.read_text("utf-8"))
        assert links == ["http://www.w3.org/2000/svg"]
