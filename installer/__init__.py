"""Makes package layers and imports container images, with the default image's own programs.

This code runs on the host, and reads the user's settings. Whatever touches a registry or a package
runs in `jail`, and whatever runs a package's code, in a sandbox.
src/packages/installer.h starts it.
"""
