"""The frameworks' builds that the channels and indexes offer."""
