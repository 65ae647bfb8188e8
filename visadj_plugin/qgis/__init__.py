"""The QGIS plug-in. The files in `plugin/` run inside QGIS and must not import this package."""
