"""Everything that touches weights or a device. The gateway sees it through `protocol`."""
