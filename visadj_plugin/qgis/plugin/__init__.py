"""Entry point of the QGIS plug-in."""


def classFactory(iface: object) -> object:
    """Create the plug-in. QGIS calls this function by name."""
    from .provider import VisadjPlugin

    return VisadjPlugin()
