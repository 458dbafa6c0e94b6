"""Automatic differentiation of float64 scalars, on an explicit graph whose nodes are named by integers."""

from typing import TypeAlias

from lightgrad._core.scalar_graph import AutogradGraph, AutogradNode

__all__ = ["AutogradGraph", "AutogradNode", "NodeId"]

NodeId: TypeAlias = int
