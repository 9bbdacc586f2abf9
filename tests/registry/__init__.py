"""Every algorithm joins the laws through a module here that defines `SUBJECTS`, a dict by name."""

import importlib
import pkgutil

SUBJECTS = {
    f"{module.name}/{name}": subject
    for module in pkgutil.iter_modules(__path__)
    for name, subject in getattr(
        importlib.import_module(f"{__name__}.{module.name}"), "SUBJECTS", {}
    ).items()
}
