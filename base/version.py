"""The release of evenstep."""

VERSION = "0.3.0"
