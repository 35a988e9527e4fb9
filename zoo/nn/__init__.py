"""Equivariant building blocks for message passing.

Node features have the shape [components, atoms, channels]. The components are those of the real
spherical harmonics up to `max_degree`, in e3nn's order, and degree l has parity (-1)^l. With the
components first, a linear map or a change of basis is a single matrix product.

Edge features have the shape [atoms, max_neighbors, channels]. Row i holds the edges whose receiver
is atom i, and `Graph.neighbors` holds their senders.
"""
