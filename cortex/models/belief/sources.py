"""How a belief node interprets its sources."""

from cortex.protocol import Source


def is_child_source(source: Source) -> bool:
    """Return whether `source` is a level of belief nodes, and not a source of plain values."""
    return source.port_name == "evidence" and "favourite" in source.ports
