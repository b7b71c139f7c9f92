"""A MkDocs hook that adds the pages which are made from other sources at each build."""

import enum
import pathlib

from mkdocs.structure.files import File

import dispatch
from dispatch.diagnostics.rules import CATALOGUE

ROOT = pathlib.Path(__file__).parent.parent
COPIED = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}
# These classes have further members, which only the package itself may use.
PUBLIC_MEMBERS = {
    "Candidate": "",
    "Dispatcher": "dispatch resolve",
    "KernelTarget": "from_onnxruntime load save",
    "Match": "kind function score casts bindings candidates diagnostics operator",
    "Options": "",
    "Pattern": "",
    "Registry": "from_torchlib register unregister overloads custom_overloads operators "
    "is_registered is_overridden copy opset",
    "RuntimeTarget": "save",
}


def on_files(files, config):
    pages = {page: _copy(name) for name, page in COPIED.items()}
    pages |= {"api.md": _reference(), "codes.md": _codes()}
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def _copy(name):
    """Return a file of the repository's root, with its links as they are within the site."""
    text = (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
    for other, page in COPIED.items():
        text = text.replace(f"]({other}", f"]({page}")
    return text


def _reference():
    parts = [
        "# Python API",
        "These are the public names, all in `dispatch`. "
        "An argument of the wrong type raises a `TypeError` that names it.",
    ]
    # Functions come first, and then the classes.
    for name in sorted(dispatch.__all__, key=lambda name: name[0].isupper()):
        entry = f"::: dispatch.{name}"
        if name in PUBLIC_MEMBERS:
            entry += f"\n    options: {{members: {PUBLIC_MEMBERS[name].split()}}}"
        elif isinstance(getattr(dispatch, name), enum.EnumType):
            entry += "\n    options: {show_if_no_docstring: true}"
        parts.append(entry)
    return "\n\n".join(parts)


def _codes():
    rules = [CATALOGUE[code] for code in sorted(CATALOGUE)]
    rows = [
        f"| [{rule.code}](#{rule.code.lower()}) | {rule.name} | {rule.level} |" for rule in rules
    ]
    parts = [
        "# Diagnostic codes",
        "`aten-dispatch explain CODE` prints one entry.",
        "\n".join(["| Code | Name | Level |", "|---|---|---|", *rows]),
    ]
    for rule in rules:
        parts += [
            f"## {rule.code}",
            f"**{rule.name}** ({rule.level}). {rule.description}",
            f"What to do: {rule.help}.",
        ]
    return "\n\n".join(parts)
