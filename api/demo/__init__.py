"""A coffee shop that shows Signoff at work, with or without a model server."""

from signoff.demo.shop import Order, build_shop

__all__ = ["Order", "build_shop"]
