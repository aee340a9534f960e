"""A client's server, remote or private, and the connections that the client has to it."""
