"""The version of this tool."""

VERSION = "0.3.0"
