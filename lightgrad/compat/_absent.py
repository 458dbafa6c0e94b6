"""Names that libraries import but seldom use. They import, and raise when they are used."""


class ExtensionError(ImportError):
    def __init__(self, library: object) -> None:
        super().__init__(f"{library} is compiled against PyTorch's C++ library, so lightgrad cannot load it")
