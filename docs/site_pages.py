"""MkDocs hooks that add the API reference, the README and the examples to the site."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
# Their methods come from bases that are not public. Every other dataset has those of `Dataset`.
WITH_INHERITED_MEMBERS = re.compile(r"Dataset|\w*Iterator")
ALSO_SHOWN = {"loader": ["loader.dataset.SampledDataset"]}
# Its other names are those of `loader`.
ONLY_SHOWN = {"loader.mindspore": ["MindSporeMixin", "install"]}


def on_files(files, config):
    def add(name, text):
        files.append(File.generated(config, name, content=text))

    pages = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
    for name, source in pages.items():
        add(name, (ROOT / source).read_text().replace("](docs/", "]("))
    for path in [ROOT / "LICENSE", *ROOT.glob("examples/*.py")]:
        add(path.relative_to(ROOT).as_posix(), path.read_text())
    package = griffe.load("loader", search_paths=[ROOT], allow_inspection=False, resolve_aliases=True)
    for module in re.findall(r"reference/([\w.]+)\.md", str(config.nav)):
        add(f"reference/{module}.md", reference_page(package.modules_collection[module]))
    return files


def on_page_markdown(markdown, **unused):
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](")


def reference_page(module):
    """The docstring of each name in a module's `__all__`. It is an error if one has none."""
    names = ONLY_SHOWN.get(module.path) or sorted(module.exports, key=str.lower)
    members = [module[name] for name in names if not module[name].is_module]
    if bare := [member.name for member in members if not member.is_attribute and not member.docstring]:
        raise ValueError(f"These public names of {module.path} have no docstring: {bare}.")
    parts = [f"# `{module.path}`", module.docstring.value]
    for path in [*(f"{module.path}.{member.name}" for member in members), *ALSO_SHOWN.get(module.path, ())]:
        inherits = bool(WITH_INHERITED_MEMBERS.fullmatch(path.rpartition(".")[2]))
        parts.append(f"::: {path}\n    options: {{inherited_members: {inherits}}}")
    return "\n\n".join(parts)
