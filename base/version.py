"""The release of evenstep."""

VERSION = "0.2.0"
