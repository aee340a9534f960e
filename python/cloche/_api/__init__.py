"""The API's requests and replies as Python types, and their conversion to and from JSON."""
