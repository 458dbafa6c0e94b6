"""How a module is called."""

from types import MethodType


cdef class ModuleCall:
    """Stands for `__call__`. It gives the interpreter `forward` itself, so no Python frame comes between."""

    def __get__(self, module, owner):
        if module is None:
            return self
        hooks = module._call_hooks
        if hooks is None or not (hooks.before or hooks.after):
            return module.forward
        return MethodType(hooks.run, module)

    def __call__(self, module, /, *args, **kwargs):
        """For an overriding method that says `Module.__call__(self, ...)`."""
        return self.__get__(module, type(module))(*args, **kwargs)
