"""The network's allow-list.

Each session has a `Gateway` on loopback, in the host. Programs that follow proxy variables use it as their
proxy. For all others, the supervisor's `NetworkEnforcer` asks it about each address, and sends it their DNS
queries. `Access` knows the list, and `Routing` makes the connections, through the user's own proxy if any.
"""
