"""The ops that preprocessing strings are made of."""
