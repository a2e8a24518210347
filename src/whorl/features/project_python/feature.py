"""Running commands in the project's environment, and keeping edited modules from running unnoticed."""

from whorl.agent.feature import Feature


class ProjectPython(Feature):
    """It needs no guide, since its notes come when they matter."""

    kernel_code = {
        "whorl.features.project_python.in_kernel.activation": (),
        "whorl.features.project_python.in_kernel.reloading": (),
    }
