"""The docs' code runs, their links lead somewhere, and the folders keep to their layers."""

import ast
import doctest
import re
import shlex
from importlib.util import resolve_name
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import trimesh

import cpax
from cpax._cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A folder with the files that the docs speak of."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    for folder in ("faces", "photos"):
        Path(folder).mkdir()
    meshes, landmarks = cpax.synthetic_faces(12, 500), cpax.synthetic_faces(90).points
    for index, points in enumerate(meshes.points):
        trimesh.Trimesh(points, meshes.triangles, process=False).export(f"faces/{index}.obj")
    np.save("landmarks.npy", landmarks)
    for index, points in enumerate(landmarks[:3]):
        cpax.save_shapes(f"photos/{index}.pts", 20 * points[:, :2] + [300, -300])
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [PAGES[0], *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES[1:])],
    ids=lambda page: page.name,
)
def test_every_code_block_runs(page, workspace):
    names = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            for optional in re.findall(r"^(?:import|from) (torch|flax|equinox)\b", code, re.M):
                pytest.importorskip(optional)
            exec(code, names)
        for command in re.findall(r"^cpax (.*)", code.replace("\\\n", ""), re.M):
            assert not main(shlex.split(command, comments=True)), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize("name", cpax.__all__)
def test_every_name_is_listed_and_its_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search(rf"`{name}\b", (ROOT / "docs/api.md").read_text())
    names = {"cpax": cpax, "jax": jax, "np": np}
    test = doctest.DocTestParser().get_doctest(getattr(cpax, name).__doc__, names, name, None, 0)
    assert test.examples
    assert not doctest.DocTestRunner().run(test).failed


def folders_imported(source, package):
    """The top folders of cpax that a module of that package imports from, in any spelling."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("cpax._")}


@pytest.mark.parametrize(
    "line",
    [
        "from .. import _jobs",
        "from .._jobs.fit import fit",
        "from cpax import _jobs",
        "import cpax._jobs",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert folders_imported(line, "cpax._base") == {"_jobs"}


def test_a_folder_imports_only_from_those_above_it():
    table = (ROOT / "docs/mathematics.md").read_text().split("## Where this lives")[1]
    layers = re.findall(r"`(_\w+)`", table)
    for file in ROOT.glob("cpax/_*/**/*.py"):
        package = file.parent.relative_to(ROOT).parts
        allowed = layers[: layers.index(package[1]) + 1]
        assert folders_imported(file.read_text(), ".".join(package)) <= set(allowed), file
