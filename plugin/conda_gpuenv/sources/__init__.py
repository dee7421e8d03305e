"""Packages that come as sdists, repositories or folders: their metadata and their builds."""
