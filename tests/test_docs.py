"""Every example in the README and the docs runs, a page at a time, in an empty folder."""

import doctest
import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from string import ascii_lowercase

import pytest

import dpmk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, cli):
    names = {"__name__": "example"}
    if page.stem == "documents":
        save_a_tiny_encoder(Path("sentence-transformers/all-MiniLM-L6-v2"))
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            run_in_shell(line, cli)


def save_a_tiny_encoder(folder):
    """A folder of the model's name is used in place of a download."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase]
    words += [f"##{letter}" for letter in ascii_lowercase]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: (\w+)", (ROOT / "docs/api.rst").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(dpmk.__all__)
    assert all(getattr(dpmk, name).__doc__ for name in listed)


def run_in_shell(line, cli):
    words = shlex.split(line, comments=True)
    if words[:1] == ["dpmk"] and not re.search(r"[|>*$]|&&", line):
        outcome = cli(*words[1:])  # in this process, which saves a second
        assert outcome.code == 0, f"{line}\n{outcome.err}"
    elif words:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(line, shell=True, check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_docstrings_examples_run():
    modules = {getattr(dpmk, name).__module__ for name in dpmk.__all__}
    results = [doctest.testmod(importlib.import_module(module)) for module in sorted(modules)]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
