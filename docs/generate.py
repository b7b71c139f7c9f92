"""Prints docs/codes.md from the rule catalogue."""

import textwrap

from dispatch.diagnostics.rules import CATALOGUE

print("# Diagnostic codes\n")
print("`make docs` generates this page. `aten-dispatch explain CODE` prints one entry.\n")
print("| Code | Name | Level |\n|---|---|---|")
for rule in CATALOGUE.values():
    print(f"| [{rule.code}](#{rule.code.lower()}) | {rule.name} | {rule.level} |")
for rule in CATALOGUE.values():
    print(f"\n## {rule.code}\n")
    print(textwrap.fill(f"**{rule.name}** ({rule.level}). {rule.description}", 100))
    print("\n" + textwrap.fill(f"What to do: {rule.help}.", 100))
