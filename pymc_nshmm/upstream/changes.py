"""What to say when another project no longer has something that this package needs."""

from importlib.metadata import version


class UpstreamChangedError(RuntimeError):
    """An installed library is laid out otherwise than this package expects."""


def missing(what: str, package: str) -> UpstreamChangedError:
    """The error for `what`, a name or a behaviour, being gone from the installed `package`."""
    return UpstreamChangedError(
        f"pymc_nshmm needs {what}, which {package} {version(package)} does not have. Upgrade "
        f"pymc-nshmm, or install an earlier release of {package}."
    )
