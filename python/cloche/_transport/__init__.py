"""Operations, and the two ways to perform one: on blocking sockets, and under asyncio."""
