"""The Ray runtime: starting or joining a cluster, actors, and the sockets between them.

By default Ray reports usage, queries cloud metadata addresses, and detects its own address by
connecting a socket to a public DNS server. `connection` disables all three. Importing this
package does not import Ray.
"""
