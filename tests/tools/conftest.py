from tests.redis_server import redis_server, store_location

__all__ = ["redis_server", "store_location"]
