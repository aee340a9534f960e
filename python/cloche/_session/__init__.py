"""Sessions: their operations, and the blocking and async classes that perform them."""
