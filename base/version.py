"""The release of evenstep."""

VERSION = "0.4.0"
