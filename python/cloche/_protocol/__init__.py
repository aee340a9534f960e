"""What is sent to a server, and how its reply is read. Nothing here uses a socket."""
