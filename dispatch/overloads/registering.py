"""The registry that supplements add themselves to, as users add their overloads to theirs."""

from dispatch.matching.registry import BaseRegistry

SUPPLEMENTS = BaseRegistry()
register = SUPPLEMENTS.register
