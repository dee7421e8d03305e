"""GPU environments that run on the target card, or a refusal that names the cause."""

__version__ = "0.2.0"
