"""Automatic differentiation of float64 scalars, on an explicit graph whose nodes are named by ids."""

from lightgrad._core.scalar_graph import AutogradGraph, AutogradNode, NodeId

__all__ = ["AutogradGraph", "AutogradNode", "NodeId"]
