"""Choices that can be made before CuPy is imported."""

from dataclasses import dataclass


@dataclass
class MatmulSettings:
    allow_tf32: bool = False


matmul_settings = MatmulSettings()
